//go:build linux

package guest

import (
	"encoding/json"
	"fmt"
	"os"

	"devgate/internal/box/changes"
	"devgate/internal/link/wire"
)

// runChanges records, prints or takes back what a run changed. The working directory is the workspace.
func runChanges(arguments []string) error {
	var request wire.ChangesRequest
	if len(arguments) != 2 || json.Unmarshal([]byte(arguments[1]), &request) != nil {
		return fmt.Errorf("unknown request %q", arguments)
	}
	switch workspace := changes.In("."); arguments[0] {
	case "share":
		return changes.Share(".")
	case "start":
		return workspace.Start(request)
	case "end":
		return workspace.End(request)
	case "diff":
		return workspace.Diff(request, os.Stdout)
	case "undo":
		return printReport(workspace.Undo(request))
	case "redo":
		return printReport(workspace.Redo(request))
	}
	return fmt.Errorf("unknown request %q", arguments)
}

func printReport(report wire.ChangesReport, err error) error {
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(report)
}
