package e2e

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"

	"devgate/internal/link/boxlimit"
)

func TestABoxHasLimitsWithoutBeingGivenAny(t *testing.T) {
	t.Parallel()
	forEachBackend(t, func(t *testing.T, on target) {
		g := startGateway(t, on)
		box := g.as(alice, "main")
		var machine syscall.Sysinfo_t
		must(t, syscall.Sysinfo(&machine))
		total := int64(machine.Totalram) * int64(machine.Unit)
		if on == onLocal {
			if os.Getuid() == 0 {
				total *= 4
			}
			box.ssh("ulimit -Hu").prints(fmt.Sprintln(boxlimit.PIDs(total, runtime.NumCPU())))
			return
		}
		const read = "cd /sys/fs/cgroup; cat memory.max pids.max 2>/dev/null || cat memory/memory.limit_in_bytes pids/pids.max"
		want := fmt.Sprintf("%d\n%d\n", boxlimit.Memory(total), boxlimit.PIDs(total, runtime.NumCPU()))
		box.ssh(read).prints(want)

		// As a container that an earlier version made.
		docker(t, "update", "--pids-limit", "-1", "devgate-"+g.query("SELECT container FROM boxes")[0]).ok()
		g.as(alice, "agent").ssh("box stop main").ok()
		box.ssh(read).prints(want)
	})
}
