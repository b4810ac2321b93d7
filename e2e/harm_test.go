package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

const (
	cageMemory, cagePIDs, cageDisk = 192 << 20, 100, 16 << 20
	// forkBomb never dies out, and says when it has filled the box.
	forkBomb = `python3 -c '
import os, time
while True:
    try: os.fork()
    except OSError: print("full", flush=True); time.sleep(0.5)'`
)

// A cage is a box that may be wrecked.
type cage struct {
	*client
	agent *client
}

type inspected struct {
	State  struct{ Pid int }
	Mounts []struct{ Type, Source, Destination string }
}

// inspectBox returns what the engine knows of the container of one of alice's boxes.
func inspectBox(g *gateway, thread string) inspected {
	g.t.Helper()
	id := g.query("SELECT container FROM boxes WHERE owner = 'alice' AND thread = '" + thread + "'")[0]
	return decodeJSON[[]inspected](g.t, docker(g.t, "inspect", "devgate-"+id).ok())[0]
}

// guarded returns a script that runs only in the box's present container. It skips the test unless that container has
// no bind, and its limits are in force.
func (c cage) guarded(g *gateway, script string) string {
	t := c.t
	t.Helper()
	container := inspectBox(g, c.login)
	for _, mount := range container.Mounts {
		if mount.Type != "volume" {
			testrig.Skip(t, "the box has a folder of this machine's: "+mount.Source)
		}
	}
	var guard string
	for _, kind := range []string{"pid", "mnt"} {
		ours, _ := os.Readlink("/proc/self/ns/" + kind)
		its, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", container.State.Pid, kind))
		if err != nil || its == ours {
			testrig.Skip(t, "cannot tell that the box has a "+kind+" namespace of its own")
		}
		guard += fmt.Sprintf(`[ "$(readlink /proc/self/ns/%s)" = '%s' ] || exit 99; `, kind, its)
	}
	limits := c.ssh(guard + `cd /sys/fs/cgroup
		if [ -e cgroup.controllers ]; then set -- $(cat memory.max pids.max cpu.max)
		else set -- $(cat memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us); fi
		echo "$@" $(($(stat -f -c '%b * %S' /workspace)))`).ok()
	if want := fmt.Sprintln(cageMemory, cagePIDs, 50000, 100000, cageDisk); limits != want {
		testrig.Skip(t, fmt.Sprintf("the box's memory, processes, CPU and disk are bounded by %q, not %q", limits, want))
	}
	return guard + script
}

// The link is an exec stream, which needs no bind, and whose relay suffers with the box.
func TestAWreckedBoxHarmsNoOtherAndCanBeMended(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		testrig.Skip(t, "only root can give a volume a small filesystem")
	}
	g := startGateway(t, onDockerExec, fmt.Sprintf(
		"templates: {default: {network: {mode: none}, resources: {cpus: 0.5, memory: %dMiB, pids: %d}}}", cageMemory>>20, cagePIDs))
	box, neighbour := cage{g.as(alice, "cage"), g.as(alice, "agent+cage")}, g.as(bob, "cage")
	if made := box.agent.ssh("box create"); strings.Contains(made.stderr, "cannot enforce") {
		testrig.Skip(t, made.stderr)
	}
	box.agent.ssh("box stop").ok()
	for _, mount := range inspectBox(g, "cage").Mounts {
		if mount.Destination == "/workspace" {
			mountSmallDisk(t, mount.Source, fmt.Sprint(cageDisk))
		}
	}
	box.ssh("echo kept >work").ok()
	neighbour.ssh(startEcho).ok()
	wreck := func(script string) result {
		t.Helper()
		return box.ssh(box.guarded(g, script))
	}
	othersGoOn := func() {
		t.Helper()
		neighbour.ssh(askEcho + "; head -c 20M /dev/zero >big && rm big").prints("echo hello\n")
		wantBoxes(box.agent, "cage:running")
	}
	answers := func() {
		t.Helper()
		othersGoOn()
		back := box.ssh("cat work")
		if back.prints("kept\n"); back.stderr != "" {
			t.Errorf("the box did not outlast it: %v", back)
		}
	}

	t.Log("a memory hog")
	wreck("tail /dev/zero; exit").fails(137, "ran out of memory")
	answers()

	t.Log("a full disk")
	wreck("cat /dev/zero >all").fails(1, "No space left")
	answers()
	writeFile(t, box.dir+"/up", strings.Repeat("x", 100000))
	box.sftp("put up").fails(1, "write remote")
	box.agent.ssh("box stop").ok()
	box.sftp("rm all", "put up").ok()

	t.Log("kill 1")
	wreck("kill 1 && kill -9 1 && kill -STOP 1").ok()
	answers()

	t.Log("kill -9 -1")
	box.ssh("sleep 600 >/dev/null 2>&1 & echo $! >sleeper").ok()
	wreck("kill -9 -1; sleep 600").fails(255, "connect again")
	answers()
	box.ssh("kill -0 $(cat sleeper)").fails(1, "No such process")

	t.Log("a fork bomb")
	bomb := box.command("ssh", host, box.guarded(g, forkBomb))
	var said liveOutput
	bomb.Stdout = &said
	must(t, bomb.Start())
	testrig.Eventually(t, "the bomb to fill the box", func() bool { return strings.Contains(said.String(), "full") })
	othersGoOn()
	box.ssh("true").fails(255, "as many processes as it may", "`box stop`")
	box.agent.ssh("box stop").ok()
	_ = bomb.Wait()
	box.ssh("true").ok()
	answers()

	t.Log("rm -rf /*")
	wreck("rm -rf /* 2>/dev/null; [ ! -e /usr/bin ]").ok()
	othersGoOn()
	box.ssh("true").fails(255, "`box rebuild`")
	box.sftp("put up").ok()
	box.agent.ssh("box rebuild").ok()
	box.ssh("ls; python3 -c 'print(6 * 7)'").prints("up\n42\n")
	othersGoOn()
}
