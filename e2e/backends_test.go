package e2e

import (
	"fmt"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

// onMachine is the config that puts the default template on a machine that has sshd.
func onMachine(m *testrig.Machine) string {
	return fmt.Sprintf("{backends: {far: {type: ssh, address: %q, user: %q, identity_file: %q, known_hosts: %q}}, templates: {default: {backend: far}}}",
		m.Address, m.User, m.IdentityFile, m.KnownHosts)
}

func TestBoxOnAnotherMachineOutlivesItsConnection(t *testing.T) {
	t.Parallel()
	machine := testrig.StartMachine(t)
	g := startGateway(t, onLocal, onMachine(machine))
	box := g.as(alice, "main")
	box.ssh("pwd; hostname; test ! -e " + machine.Home).prints("/workspace\ndevbox\n")
	box.ssh(startEcho).ok()

	// Nobody logs in, and the gateway dials again.
	before := machine.Connections()
	machine.SetDown(true)
	machine.SetDown(false)
	testrig.Eventually(t, "a new connection", func() bool { return machine.Connections() > before })
	box.ssh(askEcho).prints("echo hello\n")

	machine.SetDown(true)
	testrig.Eventually(t, "a login to say that the machine is down", func() bool {
		login := box.ssh("true")
		return login.status == 255 && strings.Contains(login.stderr, machine.Address)
	})
	g.kill()
	g.start()
	wantPhrases(t, g.log(), "cannot make boxes yet", machine.Address)
	machine.SetDown(false)
	testrig.Eventually(t, "the box to answer", func() bool { return box.ssh("true").status == 0 })
	box.ssh(askEcho).prints("echo hello\n")
}

func TestMachineWithAWrongHostKeyGetsNoBox(t *testing.T) {
	t.Parallel()
	machine := testrig.StartMachine(t)
	g := newGateway(t, onLocal, onMachine(machine))
	right := readFile(t, machine.KnownHosts)
	host, _, _ := strings.Cut(right, " ")
	writeFile(t, machine.KnownHosts, host+" "+g.publicKey(stranger))
	g.start()
	phrases := []string{"the host key of " + machine.Address + " is not the one in " + machine.KnownHosts + ":1", "ssh-keyscan"}
	wantPhrases(t, g.log(), phrases...)
	box := g.as(alice, "main")
	box.ssh("true").fails(255, phrases...)

	writeFile(t, machine.KnownHosts, right)
	testrig.Eventually(t, "the mended file to be read", func() bool { return box.ssh("true").status == 0 })
}

func TestPodmanBoxesAreConfined(t *testing.T) {
	t.Parallel()
	podman := testrig.PodmanHost(t)
	// The backend named docker is Podman too, as where podman-docker is installed.
	g := newGateway(t, onDocker, fmt.Sprintf(`{
		backends: {docker: {host: %[1]q}, podman: {host: %[1]q}, other: {type: podman, host: %[1]q, runtime: runsc}},
		templates: {other: {backend: other, image: %[2]s},
			small: {backend: podman, image: %[2]s, network: {mode: none}, resources: {cpus: 0.5, memory: 64MiB, pids: 100}}}}`,
		podman, testrig.DebianImage), openNetwork)
	label := "label=" + g.gatewayLabel()
	g.start()
	agent, small, one, two := g.as(alice, "agent"), g.as(alice, "small"), g.as(alice, "one"), g.as(bob, "two")
	agent.ssh("box create other --template other").fails(255, "runs every box with runc")
	agent.ssh("box create small --template small").ok()
	small.ssh(`cd /sys/fs/cgroup; if [ -e cgroup.controllers ]; then echo $(cat memory.max pids.max cpu.max)
		else echo $(cat memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us); fi`).prints("67108864 100 50000 100000\n")
	small.ssh("ip -o address | cut -d' ' -f2 | uniq; ip route").prints("lo\n")
	one.ssh("grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status").prints("CapEff:\t00000000a00404fb\nCapBnd:\t00000000a00404fb\nNoNewPrivs:\t0\n")
	one.ssh("touch /.devgate/bin/x").fails(1, "Read-only")
	one.ssh("touch /.devgate/link/x").fails(1, "Read-only")

	// Shown through Docker's API, a network loses its isolation in Podman's memory.
	one.ssh("echo installed > /opt/tool").ok()
	agent.ssh("box stop one").ok()
	networks := func() string {
		return finish(t, command(t, "docker", "--host", podman, "network", "ls", "--quiet", "--filter", label)).ok()
	}
	if networks() == "" {
		t.Error("the box has no network of its own")
	}
	one.ssh("cat /opt/tool").prints("installed\n")

	addresses := map[*client]string{}
	probe := func(from, to *client) result {
		return from.ssh("socat -u TCP:" + addresses[to] + ":8000,connect-timeout=1 -")
	}
	for _, box := range []*client{one, two} {
		box.ssh("socat TCP-LISTEN:8000,fork EXEC:'echo reached' >/dev/null 2>&1 &").ok()
		addresses[box] = strings.TrimSpace(box.ssh("ip -o -4 address show eth0 | grep -o 'inet [0-9.]*' | cut -c6-").ok())
		// The engine's own machine reaches it, so the probes below fail for no other reason.
		testrig.Eventually(t, "the box to listen", func() bool {
			return finish(t, command(t, "socat", "-u", "TCP:"+addresses[box]+":8000,connect-timeout=1", "-")).stdout == "reached\n"
		})
	}
	probe(one, two).fails(1, "timed out")
	probe(two, one).fails(1, "timed out")

	g.removeBoxes(alice)
	g.removeBoxes(bob)
	if left := networks(); left != "" {
		t.Errorf("networks are left: %s", left)
	}
}

func TestBoxOfARenamedBackendIsRemovedOnlyByForce(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal, "{backends: {old: {type: local}}, templates: {own: {backend: old}}}")
	agent := g.as(alice, "agent")
	agent.ssh("box create --template own").ok()
	agent.ssh("box stop").ok()
	g.stop()
	g.configure("{backends: {old: null, new: {type: local}}, templates: {own: {backend: new}}}")
	g.start()
	testrig.Eventually(t, "a warning", func() bool { return strings.Contains(g.log(), `put it back under this name" backend=old`) })
	agent.ssh("box rm").fails(1, `"old" is no longer`, "--force")
	wantBoxes(agent, "default:stopped")
	agent.ssh("box rm --force").fails(0, "its files will be")
	wantBoxes(agent, "")
}

func TestSnapshotUnderGVisorKeepsHoles(t *testing.T) {
	t.Parallel()
	testrig.NeedRuntime(t, "runsc")
	g := startGateway(t, onDocker, fmt.Sprintf(
		"{backends: {gvisor: {type: docker, runtime: runsc}}, templates: {default: {backend: gvisor, image: %s, network: {mode: none}}}}", testrig.BusyboxImage))
	agent := g.as(alice, "agent+main")
	sums := g.as(alice, "main").ssh("echo a >f; truncate -s 9M f; echo b >>f; cp f g; truncate -s 20M f empty; md5sum empty f g").ok()
	agent.ssh("snapshot create s").ok()
	agent.run(agent.ssh("snapshot export s").ok(), "sh", "-ec", "mkdir out; cd out; tar --zstd -x; md5sum empty f g; test $(du -ck empty f | tail -1 | cut -f1) -lt 100").prints(sums)
}
