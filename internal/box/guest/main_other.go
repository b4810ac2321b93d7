//go:build !linux

package guest

import (
	"fmt"
	"os"
)

// Main fails: boxes are Linux.
func Main([]string) int {
	fmt.Fprintln(os.Stderr, "devgate-guest runs only on Linux")
	return 1
}
