//go:build linux

package guest

import (
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"devgate/internal/link/wire"
)

// killCounter names the file, of cgroup v2 or v1, that counts the box's processes killed for memory.
var killCounter = sync.OnceValue(func() string {
	for _, name := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		if _, err := os.Stat(name); err == nil {
			return name
		}
	}
	return ""
})

// memoryKills is 0 in a box that sees no cgroup.
func memoryKills() int {
	text, _ := os.ReadFile(killCounter())
	_, rest, _ := strings.Cut(string(text), "\noom_kill ")
	number, _, _ := strings.Cut(rest, "\n")
	count, _ := strconv.Atoi(number)
	return count
}

// explainKill says on stderr that memory ran out, if that is how the process, or its shell's last command, ended.
func (p *process) explainKill(out io.Writer) {
	if p.exit.Code != 128+int(syscall.SIGKILL) || memoryKills() <= p.killsBefore {
		return
	}
	end := "\n"
	if p.terminal {
		end = "\r\n"
	}
	frame := wire.NewFrame()
	defer frame.Release()
	const text = "devgate: the box ran out of memory, and a process was killed; use less, or a template with more resources.memory"
	_ = frame.Send(out, wire.FrameStderr, copy(frame.Payload(), text+end))
}
