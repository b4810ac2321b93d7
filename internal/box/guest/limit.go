//go:build linux

package guest

import (
	"cmp"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"devgate/internal/link/boxlimit"
)

// limitSandbox bounds the processes of a box that has no cgroup. Linux counts them for each user namespace. The boxes
// of a root gateway have none of their own, so they share a larger allowance.
func limitSandbox(shared bool) error {
	var machine unix.Sysinfo_t
	var limit unix.Rlimit
	err := cmp.Or(unix.Sysinfo(&machine), unix.Getrlimit(unix.RLIMIT_NPROC, &limit))
	if err == nil {
		memory := int64(machine.Totalram) * int64(machine.Unit)
		if shared {
			memory *= 4
		}
		most := min(limit.Max, uint64(boxlimit.PIDs(memory, runtime.NumCPU())))
		err = unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most})
	}
	if err != nil {
		return fmt.Errorf("cannot limit the box's processes: %w", err)
	}
	return nil
}
