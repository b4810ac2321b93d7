package e2e

import (
	"fmt"
	"image/png"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

// checkMachine holds a box of alice's to what any machine does. It needs no more than BusyBox.
func checkMachine(t *testing.T, g *gateway, thread string) {
	t.Helper()
	box, agent := g.as(alice, thread), g.as(alice, "agent+"+thread)
	box.ssh("dd if=/dev/zero of=/dev/shm/x bs=1M count=100 2>/dev/null && rm /dev/shm/x").ok()
	box.ssh(`hostname -i >/dev/null && test "$(ulimit -n)" = "$(ulimit -Hn)" && test "$(ulimit -n)" -le 1048576`).ok()
	box.run(`mkdir tools; printf '#!/bin/sh\necho found $A\n' >tools/tool; chmod +x tools/tool
		case $SHELL in *bash) file=.bashrc ;; *) file=.profile ;; esac
		printf '%s\n' 'case $- in *i*) ;; *) return ;; esac' 'echo noise; exec tmux' 'export PATH=$HOME/tools:$PATH A=file' >$file`, "ssh", host, "sh").ok()
	agent.ssh("exec tool").prints("found file\n")
	agent.ssh("exec --env A=flag tool").prints("found flag\n")
	box.ssh("tool").fails(127, "not found")
	wantPhrases(t, box.run("tool; exit\n", "ssh", "-tt", host).stdout, "noise")
	agent.ssh("service add --ready 'test -e up' s touch up; exec sleep 600").ok()
	awaitServices(agent, "s:running")
}

// checkCommits needs git in the box.
func checkCommits(box *client, author string) {
	box.t.Helper()
	const commit = "git commit -q --allow-empty -m m && git log -1 --format='%an <%ae>'"
	box.ssh("git init -q app && cd app && " + commit).prints(author + "\n")
	box.ssh("git config --global user.name Own && git config --global user.email own@example.com && cd app && " + commit).prints("Own <own@example.com>\n")
}

func TestABoxIsAMachineOnEveryBackend(t *testing.T) {
	t.Parallel()
	check := func(name string, on target, settings func(*testing.T) string, more func(*testing.T, *gateway)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t, on, settings(t))
			checkMachine(t, g, "default")
			more(t, g)
		})
	}
	just := func(settings string) func(*testing.T) string { return func(*testing.T) string { return settings } }
	commits := func(_ *testing.T, g *gateway) {
		checkCommits(g.as(alice, "default"), "alice <alice@devgate.invalid>")
		// The next box is a warm one, where there is a pool.
		checkCommits(g.as(bob, "default"), "bob <bob@devgate.invalid>")
		// A client's own locale is seldom installed.
		g.as(alice, "default").run("", "ssh", "-o", "SetEnv=LANG=xx_XX.UTF-8", host, "echo $LANG; printf 世界 | wc -m").prints("xx_XX.UTF-8\n2\n")
	}
	keepsHosts := func(t *testing.T, g *gateway) {
		commits(t, g)
		agent := g.as(alice, "agent")
		agent.ssh("exec --user root echo 127.0.0.7 app.test >>/etc/hosts").ok()
		for range 2 {
			agent.ssh("box stop").ok()
			g.as(alice, "default").ssh("grep app.test /etc/hosts").prints("127.0.0.7 app.test\n")
		}
	}
	check("docker", onDocker, just("templates: {default: {user: dev, warm: 1}}"), keepsHosts)
	check("podman", onDocker, func(t *testing.T) string { return fmt.Sprintf("backends: {docker: {host: %q}}", testrig.PodmanHost(t)) }, keepsHosts)
	check("local", onLocal, just("templates: {default: {warm: 1}}"), commits)
	machine := testrig.StartMachine(t) // which outlasts the gateway
	check("ssh", onLocal, just(onMachine(machine)), commits)
	check("gvisor", onDocker, func(t *testing.T) string {
		testrig.NeedRuntime(t, "runsc")
		return fmt.Sprintf("{backends: {gvisor: {type: docker, runtime: runsc}}, templates: {default: {backend: gvisor, image: %s}}}", testrig.BusyboxImage)
	}, func(*testing.T, *gateway) {})
	t.Run("unconfined", func(t *testing.T) {
		t.Parallel()
		box := startGateway(t, onLocal, "backends: {local: {isolation: none}}", openNetwork).as(alice, "default")
		checkCommits(box, "alice <alice@devgate.invalid>")
		box.ssh("git config --show-origin --get-all safe.directory | grep devgate/gitconfig").fails(1)
	})
}

func TestClusterBoxIsAMachine(t *testing.T) {
	g := clusterGateway(t, testrig.WholeCluster(t), "templates: {default: {user: dev, resources: {memory: 512MiB}}}")
	g.start()
	checkMachine(t, g, "default")
	box := g.as(alice, "default")
	checkCommits(box, "alice <alice@devgate.invalid>")
	box.ssh("df --output=size -m /dev/shm | tail -1 | tr -dc 0-9").prints("256")
	g.as(alice, "agent").ssh("exec --user root install -m 4755 /usr/bin/id /opt/id").ok()
	box.ssh("/opt/id -u").prints("0\n")
}

// serveDebs serves a repository that has the package tiny, and returns its line for sources.list.
func serveDebs(t *testing.T) string {
	testrig.Need(t, "dpkg-deb")
	dir := testrig.TempDir(t)
	finish(t, command(t, "sh", "-ec", `cd "$0"; umask 022; mkdir -p tiny/DEBIAN tiny/usr/bin
		printf 'Package: tiny\nVersion: 1.0\nArchitecture: all\nMaintainer: T <t@example.com>\nDescription: small\n' >tiny/DEBIAN/control
		printf '#!/bin/sh -e\ncp /usr/bin/python3 /usr/bin/tiny-python\nsetcap cap_net_bind_service+ep /usr/bin/tiny-python\nchroot / true\n' >tiny/DEBIAN/postinst
		printf '#!/bin/sh\necho from apt\n' >tiny/usr/bin/tiny
		chmod 755 tiny/DEBIAN/postinst tiny/usr/bin/tiny
		dpkg-deb -Zgzip --root-owner-group --build tiny
		printf 'Filename: tiny.deb\nSize: %s\nSHA256: %s\n' "$(wc -c <tiny.deb)" "$(sha256sum <tiny.deb | cut -c-64)" |
			cat tiny/DEBIAN/control - >Packages`, dir)).ok()
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	t.Cleanup(server.Close)
	return "deb [trusted=yes] " + strings.Replace(server.URL, "127.0.0.1", "apt.localhost", 1) + " ./\n"
}

func TestADevelopersJobsRun(t *testing.T) {
	t.Parallel()
	source := serveDebs(t)
	a := startAgentRig(t, onDocker, "chat", fmt.Sprintf(`templates: {default: {image: %s, user: dev, sudo: true, users: [{name: guest}],
		resources: {memory: 3GiB}, network: {allow: [apt.localhost]}}}`, testrig.WorkImage))
	if r := a.box.run(source, "ssh", host, "sudo tee /etc/apt/sources.list"); r.ok() != source || r.stderr != "" {
		t.Errorf("sudo is not silent: %v", r)
	}
	wantPhrases(t, a.use("exec_command", toolArgs{"cmd": "sudo apt-get update && sudo apt-get install -y tiny && tiny", "yield_time_ms": 600_000}), "from apt")
	a.box.ssh(`tiny-python -c 'print(open("/proc/self/status").read())' | grep CapEff`).prints("CapEff:\t0000000000000400\n")
	// What the guest has given up does not come back.
	a.box.ssh("sudo grep -E '^Cap(Prm|Bnd)' /proc/self/status").prints("CapPrm:\t00000000a00404fb\nCapBnd:\t00000000a00404fb\n")
	a.agent.ssh("exec --user guest sudo -n true").fails(1, "password is required")
	a.agent.ssh("exec --user guest su -c true").fails(1, "Authentication failure")
	a.agent.ssh("exec --timeout 1s sudo sh -c 'setsid sleep 601 & sleep 601'").fails(124)
	a.box.ssh("pgrep -xf 'sleep 601'").fails(1)

	a.box.run(`
import multiprocessing, socket
from multiprocessing.shared_memory import SharedMemory
def fill(name):
    memory = SharedMemory(name)
    memory.buf[::4096] = b"x" * (1 << 18)
memory = SharedMemory(create=True, size=1 << 30)
child = multiprocessing.Process(target=fill, args=[memory.name])
child.start()
child.join()
print(memory.buf[::4096].tobytes().count(b"x") * 4096, socket.gethostbyname(socket.gethostname()))
memory.unlink()
`, "ssh", host, "python3 -").prints("1073741824 127.0.0.1\n")

	a.box.ssh(`echo '<body style="background: red">' >page.html; python3 -m http.server 8000 >/dev/null 2>&1 &
		curl -fsS --retry 20 --retry-connrefused --retry-delay 1 -o /dev/null http://devbox:8000/page.html &&
		chromium --headless --no-sandbox --screenshot=page.png --window-size=320,240 http://devbox:8000/page.html`).ok()
	picture, err := png.Decode(strings.NewReader(a.box.ssh("cat page.png").ok()))
	must(t, err)
	if r, g, b, _ := picture.At(20, 20).RGBA(); r != 0xffff || g != 0 || b != 0 {
		t.Errorf("the screenshot has the colour %x %x %x", r, g, b)
	}
}

func TestSudoIsRefusedWhereItCannotWork(t *testing.T) {
	t.Parallel()
	g := newGateway(t, onDocker, `{grants: [{path: data, write: true, owners: [alice]}],
		templates: {default: {user: dev}, sudo: {backend: docker, user: dev, sudo: true, image: `+testrig.DebianImage+`}}}`)
	g.putFiles(map[string]string{"data/a": "a\n"})
	giveAway(t, g.path("data"))
	g.start()
	agent := g.as(alice, "agent")
	create := func(manifest, line string) result {
		return agent.run(manifest, "ssh", host, "box create --manifest - "+line)
	}
	agent.ssh("box create --template sudo").fails(255, "`sudo: true`", "the image has no sudo")
	create("sudo: true", "a").fails(2, "sudo")
	create("workspace: {app: {bind: data}}", "--template sudo b").fails(1, "remove `sudo: true`")
	create("workspace: {app: {bind: data}}", "bound").ok()
	g.as(alice, "bound").ssh("grep NoNewPrivs /proc/self/status; git config user.name").prints("NoNewPrivs:\t1\nalice\n")

	newGateway(t, onLocal, "templates: {default: {user: dev, sudo: true}}").operate("serve").fails(1, "sudo cannot work")
}

func TestGitTrustsNoRepositoryThatAnotherUserCouldHavePlanted(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onDocker)
	box, agent := g.as(alice, "default"), g.as(alice, "agent")
	// As rsync and tar leave one.
	box.ssh("git init -q copied && chown -R 501:20 copied && git -C copied status -s && git init -q own && mkdir -m 1777 open").ok()
	agent.ssh("exec --user nobody git -C own status -s && git init -q open/planted && git init -q /tmp/planted").ok()
	for range 2 {
		box.ssh("git -C copied status -s").ok()
		for _, dir := range []string{"open/planted", "/tmp/planted"} {
			agent.ssh("exec --cwd "+dir+" git status").fails(128, "dubious ownership")
		}
		agent.ssh("box stop").ok()
	}
}
