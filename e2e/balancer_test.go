package e2e

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"devgate/internal/testing/testrig"
)

// dialFrom connects to the gateway from another of loopback's addresses, and sends the pieces.
func (g *gateway) dialFrom(source string, pieces ...string) (net.Conn, error) {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}).Dial("tcp", loopback(g.port))
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(testrig.Patience))
	for i, piece := range pieces {
		time.Sleep(time.Duration(i) * 10 * time.Millisecond) // so that each is a packet of its own
		_, _ = io.WriteString(conn, piece)
	}
	return conn, nil
}

// through returns a client like c, behind a relay that connects from source and first sends the header's pieces.
func (g *gateway) through(c *client, source string, header ...string) *client {
	listener, err := net.Listen("tcp", loopback(0))
	must(g.t, err)
	relay(g.t, listener, func() (net.Conn, error) { return g.dialFrom(source, header...) })
	to := c.endpoint
	to.port = listener.Addr().(*net.TCPAddr).Port
	return newClient(g.t, to)
}

func TestOnlyNamedLoadBalancersSayWhereAClientIs(t *testing.T) {
	t.Parallel()
	const (
		balancer, other = "127.0.0.2", "127.0.0.3"
		v1              = "PROXY TCP4 192.0.2.7 198.51.100.1 5000 22\r\n"
		v2              = "\r\n\r\n\x00\r\nQUIT\n"
		// The same addresses, and a field of the load balancer's own.
		v2Addresses = "\x00\x11\xc0\x00\x02\x07\xc6\x33\x64\x01\x13\x88\x00\x16\xea\x00\x02hi"
		where       = "echo $SSH_CONNECTION"
	)
	g := startGateway(t, onLocal, "{proxy_protocol_from: [127.0.0.2], caps: {handshakes_per_source: 3}}")
	writeFile(t, g.path("authorized_keys"), `owner="alice" `+g.publicKey(alice)+`owner="bob",from="192.0.2.0/24" `+g.publicKey(bob))
	anywhere, pinned := g.as(alice, "main"), g.as(bob, "main")

	for _, header := range [][]string{{v1}, {v1[:3], v1[3:20], v1[20:]}, {v2 + "\x21\x11" + v2Addresses}, {v2, "\x21\x11" + v2Addresses}} {
		g.through(pinned, balancer, header...).ssh(where).prints("192.0.2.7 5000 198.51.100.1 22\n")
	}
	wantPhrases(t, readFile(t, g.path("state", "audit", "audit.jsonl")), `"from":"192.0.2.7:5000"`)
	const v6 = "PROXY TCP6 2001:db8::7 2001:db8::1 5000 22\r\n"
	g.through(anywhere, balancer, v6).ssh("echo $SSH_CLIENT").prints("2001:db8::7 5000 22\n")
	g.through(pinned, balancer, v6).ssh("true").fails(255, "Permission denied")
	for _, own := range []string{"PROXY UNKNOWN\r\n", v2 + "\x20\x11" + v2Addresses} {
		wantPhrases(t, g.through(anywhere, balancer, own).ssh(where).ok(), balancer)
	}

	// A client's own header counts for nothing, be it sent directly or after the load balancer's.
	g.through(pinned, other, v1).ssh("true").fails(255, "Permission denied")
	g.through(pinned, balancer, v6, v1).ssh("true").fails(255, "Permission denied")

	bad := []string{"", "PROXY TCP4 nonsense\r\n", "PROXY " + strings.Repeat("x", 200), v2 + "\x21\x12" + v2Addresses}
	for _, header := range bad {
		g.through(anywhere, balancer, header).ssh("true").fails(255)
	}
	check, err := g.dialFrom(balancer)
	must(t, err)
	check.Close()

	for range 3 {
		silent, err := g.dialFrom(balancer, "PROXY TCP4 203.0.113.9 198.51.100.1 5000 22\r\n")
		must(t, err)
		defer silent.Close()
		_, err = silent.Read(make([]byte, 1))
		must(t, err)
	}
	g.through(anywhere, balancer, "PROXY TCP4 203.0.113.9 198.51.100.1 5001 22\r\n").ssh("true").fails(255, "handshakes_per_source")
	g.through(pinned, balancer, v1).ssh("true").ok()
	if got := strings.Count(g.log(), "no valid PROXY header"); got != len(bad) {
		t.Errorf("%d headers are logged as bad, of %d", got, len(bad))
	}
}
