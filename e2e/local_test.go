package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"devgate/internal/link/boxnet"
	"devgate/internal/link/proctree"
	"devgate/internal/testing/testrig"
)

// killLocalBox ends a box of the local backend, as a restart of the machine does.
func killLocalBox(t *testing.T, container string) {
	t.Helper()
	if !proctree.Kill(func(p proctree.Process) bool {
		return bytes.HasSuffix(p.Read("cmdline"), []byte("\x00-box="+container+"\x00"))
	}) {
		t.Fatal("the box does not end")
	}
}

// runAsOrdinaryUser gives the gateway's folder to a user who is not root, and has the gateway run as that user.
func (g *gateway) runAsOrdinaryUser() {
	g.t.Helper()
	testrig.Need(g.t, "setpriv")
	const id = "60901"
	become := []string{"setpriv", "--reuid", id, "--regid", id, "--clear-groups"}
	testrig.NeedBubblewrap(g.t, become...)
	finish(g.t, command(g.t, "cp", program(g.t), g.path("devgate"))).ok()
	g.stock("", "chown -R "+id+":"+id+" .").ok()
	become = append(become, g.path("devgate"))
	g.launcher = become
}

func TestLocalBoxSeesOnlyTheHostsPrograms(t *testing.T) {
	t.Parallel()
	users := []string{"this-user"}
	if os.Getuid() == 0 {
		users = append(users, "ordinary-user")
	}
	for _, user := range users {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			g := newBareGateway(t, onLocal, "")
			g.env = append(g.env, "GATEWAY_SECRET=swordfish")
			if user == "ordinary-user" {
				g.runAsOrdinaryUser()
			}
			g.start()
			wantPhrases(t, g.offered("Isolation.*"), "bubblewrap")
			box := g.as(alice, "main")

			home, err := os.UserHomeDir()
			must(t, err)
			box.ssh(fmt.Sprintf("ls -d /usr %q /root /home /etc/shadow /etc/ssh/* /run /var/lib /sys %s 2>/dev/null; true", home, g.dir)).prints("/etc/ssh/ssh_config\n/usr\n")
			box.ssh("cat /etc/ssh/ssh_config").prints(boxnet.SSHConfig("/.devgate/devgate-guest")) // ours, not the host's
			box.ssh(`cat /proc/[0-9]*/comm | sort -u | grep -v -x -e bash -e sh -e cat -e sort -e grep`).prints("devgate-guest\n")
			if env := box.ssh("env; cat /proc/[0-9]*/environ; true").ok(); strings.Contains(env, "swordfish") ||
				strings.Contains(env, "TOKEN") || strings.Contains(env, g.dir) {
				t.Errorf("the gateway's environment is in the box: %q", env)
			}
			box.ssh(`awk '$6 !~ /^ro/ && $5 !~ /^\/(dev|proc)/ { print $5 }' /proc/self/mountinfo | sort`).
				prints("/etc/hosts\n/tmp\n/workspace\n") // all of them the box's own
			box.ssh("test -w /usr/bin || test -w /etc/passwd || test -w /").fails(1)
			box.ssh("echo $(ls /proc/self/fd)").prints("0 1 2 3\n") // the last is that of ls
			box.ssh("test ! -w /etc/profile && cat /etc/profile").prints(readFile(t, "/etc/profile"))
			box.ssh("grep -E '^(CapPrm|CapEff|NoNewPrivs)' /proc/self/status").prints("CapPrm:\t0000000000000000\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\n")
			box.ssh("test $(id -u) != 0 && id -un").prints("dev\n")
			wantPhrases(t, box.run("", "ssh", "-tt", host, "tty").ok(), "/dev/pts/")

			// What the box leaves cannot stop its removal, or turn it on the host's files.
			box.ssh("mkdir -p locked/in /tmp/locked/in; touch locked/in/file; ln -s " + g.path("home") + " locked/link; chmod 0 locked/in locked /tmp/locked").ok()
			agent := g.as(alice, "agent+main")
			agent.ssh("box stop").ok()
			box.ssh("ls -A . /tmp").prints(".:\nlocked\n\n/tmp:\n")
			agent.ssh("box rm").ok()
			g.stock("", "ls -A state/local/local/workspaces; ls home/.ssh").prints("colleague.pub\nid_ed25519\nid_ed25519.pub\n")
		})
	}
}

func TestBoxesLackIsolationOnlyWhenAskedAndOnLoopback(t *testing.T) {
	t.Parallel()
	g := newBareGateway(t, onLocal, "")
	g.env = append(g.env, "PATH="+g.path("empty"), "GATEWAY_SECRET=swordfish")

	// In a network namespace of its own, so that a gateway which fails to refuse is open to no one.
	testrig.Need(t, "unshare")
	g.launcher = []string{"unshare", "--map-current-user", "--net", program(t)}
	g.run("serve", "--listen", "0.0.0.0:2222", "--no-isolation").fails(1, "loopback", "--no-isolation")
	g.launcher = nil
	g.run(g.args...).fails(1, "install the package bubblewrap", "serve --no-isolation")

	g.args = append(g.args, "--no-isolation")
	g.start()
	wantPhrases(t, g.log(), "NO ISOLATION")
	box, agent := g.as(alice, "main"), g.as(alice, "agent+main")
	box.ssh(`echo "$GATEWAY_SECRET"; test "$PWD" -ef "$HOME"`).prints("\n")
	wantPhrases(t, agent.ssh("box show").ok(), "none: commands run as the gateway's user")
	pid, err := strconv.Atoi(strings.TrimSpace(box.ssh("setsid sleep 600 >/dev/null 2>&1 & echo $!").ok()))
	must(t, err)
	must(t, syscall.Kill(pid, 0))
	agent.ssh("box stop").ok()
	if _, alive := proctree.Find(pid); alive {
		t.Error("a process outlives `box stop`")
	}
}

func TestBoxWithoutIsolationIsNotPassedOffAsSandboxed(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal, "backends: {local: {isolation: none}}")
	box := g.as(alice, "main")
	box.ssh("echo kept > file").ok()
	g.stop()

	g.configure("backends: {local: {isolation: bubblewrap}}")
	g.start()
	box.ssh("true").fails(255, "without isolation", "box stop")
	g.as(alice, "agent").ssh("box stop main").ok()
	box.ssh("echo more >> /workspace/file; cat file").prints("kept\nmore\n")
}
