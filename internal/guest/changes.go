//go:build linux

package guest

import "fmt"

// runChanges records, prints or takes back what a run changed.
func runChanges(arguments []string) error {
	return fmt.Errorf("unknown request %q", arguments)
}
