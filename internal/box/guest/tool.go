//go:build linux

package guest

import (
	"fmt"
	"os"

	"devgate/internal/box/search"
	"devgate/internal/link/skills"
	"devgate/internal/link/wire"
)

// runTool does the work of one of the agent's tools. As a process of its own it has the acting user's rights, and
// leaves no memory behind in the guest.
func runTool(arguments []string) error {
	if len(arguments) == 1 {
		switch arguments[0] {
		case wire.ToolList:
			return answer(search.List)
		case wire.ToolGlob:
			return answer(search.Glob)
		case wire.ToolGrep:
			return answer(search.Grep)
		case wire.ToolSurvey:
			return answer(search.Survey)
		case wire.ToolSkills:
			return answer(skills.Survey)
		case wire.ToolReceive:
			return answer(receiveCopy)
		case wire.ToolSend:
			return sendCopy()
		case wire.ToolCommit:
			return answer(func(changes []wire.FileChange) (wire.None, error) { return wire.None{}, commitFiles(changes, os.Stdin) })
		}
	}
	return fmt.Errorf("this box runs an older guest, without %q; stop the box, and it starts with today's", arguments)
}

func answer[Request, Reply any](work func(Request) (Reply, error)) error {
	var request Request
	if err := wire.Receive(os.Stdin, &request); err != nil {
		return err
	}
	reply, err := work(request)
	if err != nil {
		return err
	}
	return wire.Send(os.Stdout, reply)
}
