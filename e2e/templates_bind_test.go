package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"devgate/internal/testing/testrig"
)

// giveAway makes sure that a folder is not root's, and returns its user and group.
func giveAway(t *testing.T, dir string) (uid, gid int) {
	t.Helper()
	if os.Getuid() != 0 {
		return os.Getuid(), os.Getgid()
	}
	uid, gid = 1234, 2345
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error { return os.Lchown(path, uid, gid) }))
	return uid, gid
}

func TestABindIsReadOnlyAndLastsOnlyAsLongAsItsGrant(t *testing.T) {
	t.Parallel()
	forEachTarget(t, func(t *testing.T, on target) {
		g := newGateway(t, on, "{grants: [{path: data, owners: [alice]}], templates: {default: {user: dev, workspace: {in/shared: {bind: data}}}}}")
		g.putFiles(map[string]string{"data/a": "a\n"})
		must(t, os.Chmod(g.path("data"), 0o777))
		g.start()
		box, agent := g.as(alice, "main"), g.as(alice, "agent+main")
		box.ssh("cat in/shared/a && echo work > in/work").prints("a\n")
		g.putFiles(map[string]string{"data/b": "b\n"})
		box.ssh("cat in/shared/b; touch in/shared/c").fails(1, "Read-only file system")
		g.as(bob, "agent").ssh("box create").fails(1, `entry "in/shared"`, "outside your grants")

		// The next start must mount the folder in its place, not where the link leads.
		box.ssh("mv in moved && ln -s /tmp in").ok()
		agent.ssh("box stop").ok()
		box.ssh("test ! -L in && test -O in && test ! -e /tmp/shared && cat in/shared/b moved/work").prints("b\nwork\n")

		g.stop()
		g.configure("{grants: [], templates: {default: {workspace: null}}}")
		g.start()
		testrig.Eventually(t, "the box to be stopped", func() bool { return strings.Contains(agent.ssh("box show --json").ok(), `"stopped"`) })
		box.ssh("cat in/shared/a").fails(255, "outside your grants", "box rebuild")
		agent.ssh("box rebuild").ok()
		box.ssh("ls in/shared; cat moved/work").prints("work\n")
		agent.ssh("box rm").ok()
		if got := readFile(t, g.path("data/a")); got != "a\n" {
			t.Errorf("the bound folder's file now holds %q", got)
		}
	})
}

func TestServeBindRunsTheBoxAsTheFoldersOwnerWithoutRoot(t *testing.T) {
	t.Parallel()
	forEachTarget(t, func(t *testing.T, on target) {
		g := newGateway(t, on)
		g.putFiles(map[string]string{"project/main.go": "old\n"})
		uid, gid := giveAway(t, g.path("project"))
		g.args = append(g.args, "--bind", "project")
		g.start()
		box, agent := g.as(alice, "main"), g.as(alice, "agent+main")
		box.ssh("echo new > project/main.go && touch project/made own && id -un && id -u && id -g && ! id -G | grep -qw 0").prints(fmt.Sprintf("dev\n%d\n%d\n", uid, gid))
		info, err := os.Stat(g.path("project/made"))
		must(t, err)
		if stat := info.Sys().(*syscall.Stat_t); int(stat.Uid) != uid || int(stat.Gid) != gid || readFile(t, g.path("project/main.go")) != "new\n" {
			t.Errorf("the box did not write in place as %d:%d, but as %d:%d", uid, gid, stat.Uid, stat.Gid)
		}
		agent.ssh("exec --user root true").fails(125, "only the user dev")
		box.ssh("cat /proc/1/task/*/status | grep -E '^(Uid|CapPrm)' | tr -s '\t' ' ' | sort -u").prints(
			fmt.Sprintf("CapPrm: 0000000000000000\nUid: %d %[1]d %[1]d %[1]d\n", uid))

		if on != onDockerExec {
			// A stopped box is read without its binds, and so by another user.
			agent.ssh("box stop").ok()
			agent.ssh("box fork main copy").ok()
			for _, thread := range []string{"copy", "main"} {
				g.as(alice, thread).ssh("test -O own && cat project/main.go").prints("new\n")
			}
		}

		// A box that runs loses the right to write with its grant.
		g.stop()
		g.args = g.args[:len(g.args)-2]
		g.configure("{grants: [{path: project}], templates: {default: {workspace: {project: {bind: project}}}}}")
		g.start()
		if late := box.ssh("touch project/late"); late.status == 0 {
			t.Errorf("the box still writes: %v", late)
		}
		agent.ssh("box rebuild").ok()
		box.ssh("test -O own && test -O . && cat project/main.go && ! touch project/late").prints("new\n")
	})
}

func TestABoxCannotRedirectABindWithinAWritableGrant(t *testing.T) {
	t.Parallel()
	forEachBackend(t, func(t *testing.T, on target) {
		g := newGateway(t, on, "grants: [{path: data, write: true, owners: [alice]}]")
		g.putFiles(map[string]string{"data/app/a": "a\n", "private/a": "private\n"})
		giveAway(t, g.path("data"))
		g.start()
		agent := g.as(alice, "agent")
		agent.createFrom("workspace: {all: {bind: data}, app: {bind: data/app}}", "").ok()
		agent.ssh("exec cat app/a && mv all/app all/old && ln -s ../private all/app").prints("a\n")
		agent.ssh("box stop").ok()
		agent.ssh("box start").fails(1, `data/app" leaves its grant`)
	})
}

func TestABindThatWouldGiveABoxTooMuchIsRefused(t *testing.T) {
	t.Parallel()
	g := newGateway(t, onDocker, `
grants: [{path: .}, {path: data, write: true, owners: [alice]}, {path: home, write: true, owners: [alice]}]
templates:
  root: {backend: docker, user: root}
  many: {backend: docker, users: [{name: analyst}]}`)
	g.putFiles(map[string]string{"data/a": ""})
	giveAway(t, g.path("data"))
	g.start()
	agent := g.as(alice, "agent")
	for _, refusal := range [][3]string{
		{"root", "data", "remove `user: root`"},
		{"many", "data", "remove users"},
		{"default", "data/a", "is not a folder"},
		{"default", ".", "overlaps the gateway's own"},
		{"default", "state/host_key", "overlaps the gateway's own"},
	} {
		agent.createFrom("workspace: {x: {bind: "+refusal[1]+"}}", "--template "+refusal[0]).fails(1, refusal[2])
	}
	if os.Getuid() == 0 {
		agent.createFrom("workspace: {x: {bind: home}}", "").fails(1, "belongs to root")
		g.stop()
		g.run(append(g.args, "--bind", "home")...).fails(1, "--bind", "belongs to root")
	}
}

func TestAnEngineThatMayBeElsewhereGetsCopiesButNoBinds(t *testing.T) {
	t.Parallel()
	socket, isLocal := strings.CutPrefix(testrig.DockerHost(t), "unix://")
	if !isLocal {
		testrig.Skip(t, "the engine has no socket to put a port before")
	}
	listener, err := net.Listen("tcp", loopback(0))
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if engine, err := net.Dial("unix", socket); err == nil {
				go pass(conn, engine)
				go pass(engine, conn)
			}
		}
	}()
	g := newGateway(t, onDockerExec, fmt.Sprintf("{grants: [{path: data}], backends: {docker: {host: 'tcp://%s'}}}", listener.Addr()))
	g.putFiles(map[string]string{"data/a": "a\n"})
	g.start()
	agent := g.as(alice, "agent")
	agent.createFrom("workspace: {x: {bind: data}}", "").fails(255, "cannot see the gateway's folders")
	agent.createFrom("workspace: {x: {local: data}}", "").ok()
	agent.ssh("exec cat x/a").prints("a\n")
}
