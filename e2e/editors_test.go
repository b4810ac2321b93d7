package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"devgate/internal/testing/testrig"
)

func TestVSCodeKeepsItsServerAcrossReconnectsAndRestarts(t *testing.T) {
	t.Parallel()
	replayOnBackends(t, replayVSCode, onDocker, onDockerExec, onLocal)
}

func replayVSCode(t *testing.T, g *gateway, box *client) {
	// connect returns a connection that has the script, and its SOCKS port. Its stdin stays open.
	connect := func(shell ...string) (*pipedSSH, int) {
		socks := freePort()
		p := startPipedSSH(t, box, append([]string{"-T", "-D", strconv.Itoa(socks), "-o", "ConnectTimeout=15", host}, shell...)...)
		fmt.Fprint(p, readFile(t, "testdata/editors/vscode.sh"))
		p.until("replay: running\n")
		return p, socks
	}
	server := serverWatch{t: t}
	reach := func(when string, p *pipedSSH, socks int) {
		p.until("replay: start\n")
		var port int
		_, err := fmt.Sscanf(p.until("replay: end\n"), "listeningOn==127.0.0.1:%d==", &port)
		must(t, err)
		// A window has one connection for management and one for extensions.
		management, extensions := dialSOCKS(t, socks, port), dialSOCKS(t, socks, port)
		server.reach(when, extensions)
		server.reach(when, management)

		// With remoteServerListenOnSocket, a second ssh forwards to the socket.
		local := freePort()
		startPipedSSH(t, box, "-N", "-L", loopback(local)+":/workspace/editor.sock", host)
		server.reach(when+", by its socket", dialForward(t, local))
	}

	p, socks := connect("bash")
	p.until("replay:trigger_server_download\n")
	box.run("", "sh", "-ec", "tar -czf server.tar.gz server.py; touch server.tar.gz.done").ok()
	box.run("", "scp", "-o", "ConnectTimeout=15", "server.tar.gz", "server.tar.gz.done", "box:/workspace/.vscode-server").ok()
	reach("after the upload", p, socks)

	p.cut()
	p, socks = connect() // some releases name no shell, and so get a login shell
	reach("after a reconnect", p, socks)

	g.kill()
	g.start()
	p, socks = connect("sh")
	reach("after the gateway's crash", p, socks)

	if status := g.stop(); status != 0 {
		t.Errorf("with an editor connected, SIGTERM ended the gateway with status %d", status)
	}
	g.start()
	p, socks = connect("bash")
	reach("after the gateway's restart", p, socks)
}

func TestZedWorksThroughAMasterThatHasNoSession(t *testing.T) {
	t.Parallel()
	replayOnBackends(t, replayZed, onDocker, onLocal)
}

func replayZed(t *testing.T, _ *gateway, box *client) {
	const binary = ".zed_server/zed-remote-server"
	socket := filepath.Join(box.dir, "master")
	connect := func() *pipedSSH {
		master := startPipedSSH(t, box, "-N", "-o", "ControlPersist=no", "-o", "ControlMaster=yes", "-o", "ControlPath="+socket, host)
		// Zed takes the end of the master's stdout to mean that it has logged in.
		_, err := io.Copy(io.Discard, master)
		must(t, err)
		testrig.Eventually(t, "the master's socket", func() bool { _, err := os.Stat(socket); return err == nil })
		return master
	}
	// The ProxyCommand keeps ssh from making a connection of its own when the master fails it.
	shared := func(args ...string) []string {
		return append([]string{"-o", "ControlMaster=no", "-o", "ControlPath=" + socket, "-o", "ProxyCommand=false"}, args...)
	}
	run := func(remote string) result { return box.run("", "ssh", shared("-T", host, "cd; "+remote)...) }

	master := connect()
	probe := strings.Split(run(`printf '\000%s\000%s\000' "$SHELL" "$(uname -s)"`).ok(), "\x00")
	if len(probe) != 4 || probe[0] != "" || !filepath.IsAbs(probe[1]) || probe[2] != "Linux" {
		t.Errorf("want a shell and a platform and nothing else, got %q", probe)
	}
	run(binary + " version").fails(127)
	run("mkdir -p .zed_server").ok()
	box.run("", "gzip", "server.py").ok()
	box.run(`put "server.py.gz" ".zed_server/download.gz"`+"\n", "sftp", shared("-b", "-", host)...).ok()
	run("gunzip -f .zed_server/download.gz && chmod 755 .zed_server/download && mv .zed_server/download " + binary).ok()
	run(binary + " version").prints("1.0\n")

	server := serverWatch{t: t}
	server.reach("at first", startPipedSSH(t, box, shared("-T", host, "cd; env "+binary+" proxy --identifier 1")...))
	box.run("", "ssh", shared("-tt", host, `cd .zed_server && exec env TERM_PROGRAM=zed sh -c 'test -t 0 && printf $TERM_PROGRAM'`)...).prints("zed")

	master.cut()
	must(t, os.Remove(socket))
	connect()
	server.reach("after a reconnect", startPipedSSH(t, box, shared("-T", host, "cd; env "+binary+" proxy --identifier 1 --reconnect")...))
}

func TestJetBrainsGetsTrueStatusesAndHundredsOfChannels(t *testing.T) {
	t.Parallel()
	replayOnBackends(t, replayJetBrains, onDocker, onLocal)
}

// JetBrains Gateway has an SSH library of its own, for which Go's stands in.
func replayJetBrains(t *testing.T, _ *gateway, box *client) {
	const worker = ".cache/JetBrains/remote-dev-worker"
	conn, err := box.dial()
	must(t, err)
	defer conn.Close()
	probe := func(remote string, want int) string {
		t.Helper()
		out, status := probeUnderTerminal(t, conn, remote)
		if status != want {
			t.Fatalf("%s: got status %d and %q, want status %d", remote, status, out, want)
		}
		return out
	}
	if out := probe("uname -s && echo $HOME", 0); out != "Linux\r\n/workspace\r\n" {
		t.Errorf("the platform and home are %q", out)
	}
	// The status of a command that ends at once must never be lost.
	for range 10 {
		probe("test -f "+worker, 1)
	}
	files, err := sftp.NewClient(conn)
	must(t, err)
	must(t, files.MkdirAll(filepath.Dir(worker)))
	putFile(t, files, worker, []byte(readFile(t, "testdata/editors/server.py")))
	probe(worker+" version", 126)
	probe("chmod +x "+worker+" && "+worker+" version", 0)
	port := probe("{ nohup "+worker+" serve >/dev/null 2>&1 & } && until test -e editor.port; do sleep 0.05; done; cat editor.port", 0)
	address := "127.0.0.1:" + strings.TrimSpace(port)

	channels := make([]net.Conn, 300)
	for i := range channels {
		channels[i], err = conn.Dial("tcp", address)
		must(t, err)
	}
	var busy sync.WaitGroup
	defer busy.Wait()
	for _, channel := range channels[1:] {
		busy.Go(func() {
			if _, err := exchange(channel, 8<<10); err != nil {
				t.Error(err)
			}
		})
	}
	// Any answer counts, as sshd's is a refusal.
	_, _, err = conn.SendRequest("keepalive@openssh.com", true, nil)
	must(t, err)
	probe("test -f "+worker, 0)
	server := serverWatch{t: t}
	server.reach("at first", channels[0])
	busy.Wait()

	conn.Close()
	again, err := box.dial()
	must(t, err)
	defer again.Close()
	channel, err := again.Dial("tcp", address)
	must(t, err)
	server.reach("after a reconnect", channel)
}

// probeUnderTerminal runs a command as JetBrains Gateway does, with a marker that sets its output apart from a profile's.
func probeUnderTerminal(t *testing.T, conn *ssh.Client, remote string) (output string, status int) {
	t.Helper()
	const marker = "REMOTE_EXEC_OUTPUT_MARKER_"
	session, err := conn.NewSession()
	must(t, err)
	defer session.Close()
	must(t, session.RequestPty("vt100", 24, 80, nil))
	out, err := session.Output("/bin/bash -lc 'echo " + marker + " && " + remote + "'")
	if exit := new(ssh.ExitError); errors.As(err, &exit) {
		status, err = exit.ExitStatus(), nil
	}
	must(t, err)
	_, output, found := strings.Cut(string(out), marker+"\r\n")
	if !found {
		t.Fatalf("%s: no marker in %q", remote, out)
	}
	return output, status
}

func TestTRAMPGetsADumbTerminalThatKeepsLineEnds(t *testing.T) {
	t.Parallel()
	replayOnBackends(t, replayTRAMP, onDocker)
}

func replayTRAMP(t *testing.T, _ *gateway, box *client) {
	p := startPiped(t, box.command("env", "TERM=dumb", "ssh", "-tt", "-e", "none", host))
	// The quotes keep the echo of this line from passing for the prompt.
	fmt.Fprintln(p, `stty -inlcr -onlcr -echo; exec env PS1='///'prompt PS2= /bin/sh -i`)
	p.until("///prompt")
	for _, step := range [][2]string{
		{"echo $TERM", "dumb\n"},
		{"base64 -d >file <<'END'\nb25lDQp0d28K\nEND", ""},
		{"cat file; test -d file; echo status $?", "one\r\ntwo\nstatus 1\n"},
	} {
		fmt.Fprintln(p, step[0])
		if got := p.until("///prompt"); got != step[1] {
			t.Errorf("%s: got %q, want %q", step[0], got, step[1])
		}
	}
}
