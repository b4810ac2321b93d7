package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"devgate/internal/testing/testrig"
)

// sshd has no counterpart to this: its forwards are on its host. The parity cases show that forwards work, but where a
// box shares the host's network they cannot show where.
func TestForwardsAreInTheBoxAndNeverOnTheGatewaysHost(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "socat", "ss", "xauth", "ssh-agent")
	forEachTarget(t, func(t *testing.T, on target) {
		box := startGateway(t, on, "templates: {default: {network: {mode: none}}}").as(alice, "sealed")
		inShell := func(script string, args ...any) result {
			return box.run("", "bash", "-c", fmt.Sprintf(script, args...))
		}

		hostDir, port := testrig.TempDir(t), freePort()
		hostSocket := filepath.Join(hostDir, "service")
		portVisits := serveOnHost(t, "tcp", loopback(port))
		socketVisits := serveOnHost(t, "unix", hostSocket)

		for _, destination := range []string{loopback(port), fmt.Sprint("localhost:", port)} {
			box.run("", "ssh", "-W", destination, host).fails(255, "forwarding failed")
		}
		conn, err := box.dial()
		must(t, err)
		defer conn.Close()
		if _, err := conn.Dial("unix", hostSocket); err == nil || !strings.Contains(err.Error(), "connect failed") {
			t.Errorf("a forward to a socket of the host's gives %v, want a failure to connect", err)
		}
		if visits := portVisits.Load() + socketVisits.Load(); visits != 0 {
			t.Errorf("the host's services got %d connections", visits)
		}

		// The port and the path are taken on the host, so these work only in the box. They lead back by way of the client.
		box.ssh("mkdir " + hostDir).ok()
		inShell("ssh -o ExitOnForwardFailure=yes -R %[1]d:%[2]s -R %[3]s:%[3]s box 'socat -u TCP:%[2]s -; socat -u UNIX:%[3]s -'",
			port, loopback(port), hostSocket).prints("tcp on the host\nunix on the host\n")

		// While a session has a listener of each kind, the host has none of them.
		remotePort := freePort()
		seen := inShell(`export DISPLAY=%s; ssh-agent ssh -A -Y -R %d:%s box 'echo "$SSH_AUTH_SOCK" $(ss -Hltn | grep -cE " 127.0.0.1:(%[2]d|60[0-9][0-9]) "); cat' `+
			`< <(until [ -e checked ]; do sleep 0.05; done) |
			{ read -r socket listeners; echo "$listeners in the box"; [ -n "$socket" ] && ! [ -e "$socket" ] && echo no agent; ss -Hltn sport = :%[2]d; touch checked; }`,
			fmt.Sprint("127.0.0.1:", freePort()-6000), remotePort, loopback(port))
		seen.prints("2 in the box\nno agent\n")
		if entries, err := os.ReadDir(hostDir); err != nil || len(entries) != 1 {
			t.Errorf("the host's folder has %v (%v), want its one socket", entries, err)
		}
	})
}

// serveOnHost answers each connection with a line, and counts them.
func serveOnHost(t *testing.T, network, address string) *atomic.Int32 {
	listener, err := net.Listen(network, address)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	var visits atomic.Int32
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			visits.Add(1)
			_, _ = io.WriteString(conn, network+" on the host\n")
			conn.Close()
		}
	}()
	return &visits
}
