//go:build !linux

package guest

import (
	"fmt"
	"os"

	"devgate/internal/link/wire"
)

// Main fails: boxes are Linux.
func Main([]string) int {
	fmt.Fprintln(os.Stderr, "devgate-guest runs only on Linux")
	return 1
}

// InProcess returns a guest that can do nothing.
func InProcess(string) (handlers wire.Handlers, kill func()) { return wire.Handlers{}, func() {} }
