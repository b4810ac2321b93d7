package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"devgate/internal/testing/testrig"
)

// replayOnBackends runs an editor's sequence against a box that does not exist yet, as at an editor's first use. The
// client's folder has server.py, which stands in for the editor's server.
func replayOnBackends(t *testing.T, replay func(*testing.T, *gateway, *client), targets ...target) {
	t.Helper()
	for _, on := range targets {
		t.Run(string(on), func(t *testing.T) {
			t.Parallel()
			g := startGateway(t, on, ownLoopback)
			box := g.as(alice, "main")
			server, err := filepath.Abs("testdata/editors/server.py")
			must(t, err)
			box.run("", "install", server, ".").ok()
			replay(t, g, box)
		})
	}
}

// A pipedSSH is an ssh that an editor keeps running. Reads are of its stdout, and writes go to its stdin.
type pipedSSH struct {
	*bufio.Reader
	io.Writer
	t   *testing.T
	cmd *exec.Cmd
}

func startPipedSSH(t *testing.T, box *client, args ...string) *pipedSSH {
	t.Helper()
	return startPiped(t, box.command("ssh", args...))
}

func startPiped(t *testing.T, cmd *exec.Cmd) *pipedSSH {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = t.Output()
	must(t, cmd.Start())
	p := &pipedSSH{Reader: bufio.NewReader(stdout), Writer: stdin, t: t, cmd: cmd}
	t.Cleanup(p.cut)
	return p
}

// cut ends the connection with no goodbye.
func (p *pipedSSH) cut() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// until returns the output that comes before the marker.
func (p *pipedSSH) until(marker string) string {
	p.t.Helper()
	var seen []byte
	for !bytes.HasSuffix(seen, []byte(marker)) {
		next, err := p.ReadByte()
		if err != nil {
			p.t.Fatalf("waiting for %q: %v after %q", marker, err, seen)
		}
		seen = append(seen, next)
	}
	return strings.TrimSuffix(string(seen), marker)
}

// dialForward connects to a port on which ssh listens, or soon will.
func dialForward(t *testing.T, port int) net.Conn {
	t.Helper()
	var conn net.Conn
	testrig.Eventually(t, "ssh to listen", func() bool {
		var err error
		conn, err = net.Dial("tcp", loopback(port))
		return err == nil
	})
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(testrig.Patience)))
	return conn
}

// dialSOCKS connects to a port of the box's 127.0.0.1 through `ssh -D`, by RFC 1928.
func dialSOCKS(t *testing.T, socksPort, port int) net.Conn {
	t.Helper()
	conn := dialForward(t, socksPort)
	for _, step := range []struct {
		request []byte
		reply   int
	}{{[]byte{5, 1, 0}, 2}, {[]byte{5, 1, 0, 1, 127, 0, 0, 1, byte(port >> 8), byte(port)}, 10}} {
		_, err := conn.Write(step.request)
		must(t, err)
		_, err = io.ReadFull(conn, make([]byte, step.reply))
		must(t, err)
	}
	return conn
}

// exchange sends data through the stand-in server, and returns the identity of the server's run.
func exchange(conn io.ReadWriter, size int) (string, error) {
	reader := bufio.NewReader(conn)
	identity, err := reader.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("reading the server's greeting: %w", err)
	}
	sent, back := sampleBytes(size), make([]byte, size)
	go func() { _, _ = conn.Write(sent) }()
	if _, err := io.ReadFull(reader, back); err != nil {
		return "", fmt.Errorf("reading the server's echo: %w", err)
	}
	if !bytes.Equal(back, sent) {
		return "", errors.New("the data came back changed")
	}
	return identity, nil
}

// A serverWatch checks that every connection reaches the run of the server that the first one reached.
type serverWatch struct {
	t        *testing.T
	identity string
}

func (w *serverWatch) reach(when string, conn io.ReadWriter) {
	w.t.Helper()
	identity, err := exchange(conn, 1<<20)
	if err != nil {
		w.t.Fatalf("%s: %v", when, err)
	}
	if w.identity == "" {
		w.identity = identity
	}
	if identity != w.identity {
		w.t.Fatalf("%s: the server is %q, no longer %q", when, identity, w.identity)
	}
}
