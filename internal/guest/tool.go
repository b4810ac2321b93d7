//go:build linux

package guest

import "fmt"

// runTool does the work of one of the agent's tools.
func runTool(arguments []string) error {
	return fmt.Errorf("unknown request %q", arguments)
}
