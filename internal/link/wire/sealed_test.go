package wire

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"
)

// tapped is the gateway's connection as a third party on the network has it.
type tapped struct {
	net.Conn
	seen  bytes.Buffer
	alter bool
}

func (c *tapped) Write(p []byte) (int, error) {
	if p = bytes.Clone(p); c.alter {
		p[len(p)/2] ^= 1
	}
	c.seen.Write(p)
	return c.Conn.Write(p)
}

// sealedPair returns nil for an end whose handshake failed.
func sealedPair(t *testing.T, gatewayToken, guestToken string) (gateway, guest net.Conn, tap *tapped) {
	near, far := net.Pipe()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	answered := make(chan net.Conn)
	go func() {
		conn, _ := AnswerSeal(far, guestToken)
		answered <- conn
	}()
	tap = &tapped{Conn: near}
	gateway, _ = Seal(tap, gatewayToken)
	return gateway, <-answered, tap
}

func TestSealedBytesArriveUnreadAndUnaltered(t *testing.T) {
	const token = "the-token"
	gateway, guest, tap := sealedPair(t, token, token)
	sent := strings.Repeat("private ", 30000)
	for _, ends := range [][2]net.Conn{{gateway, guest}, {guest, gateway}} {
		go func() { _, _ = io.WriteString(ends[0], sent) }()
		got := make([]byte, len(sent))
		if _, err := io.ReadFull(ends[1], got); err != nil || string(got) != sent {
			t.Fatalf("the bytes did not arrive as sent: %v", err)
		}
	}
	if seen := tap.seen.String(); len(seen) < len(sent) || strings.Contains(seen, "private") || strings.Contains(seen, token) {
		t.Error("the network sees the text or the token")
	}
	tap.alter = true
	go func() { _, _ = io.WriteString(gateway, "a command") }()
	if n, err := guest.Read(make([]byte, 9)); n != 0 || err == nil {
		t.Errorf("an altered record gave %d bytes and the error %v", n, err)
	}
}

func TestSealNeedsTheTokenAtBothEnds(t *testing.T) {
	for _, tokens := range [][2]string{{"one", "other"}, {"", ""}} {
		if gateway, guest, _ := sealedPair(t, tokens[0], tokens[1]); gateway != nil || guest != nil {
			t.Errorf("the tokens %q gave a connection", tokens)
		}
	}
}

func TestRecordedHandshakeOpensNothing(t *testing.T) {
	_, _, tap := sealedPair(t, "token", "token")
	near, far := net.Pipe()
	defer near.Close()
	go func() { _, _ = near.Write(tap.seen.Bytes()) }()
	go func() { _, _ = io.Copy(io.Discard, near) }()
	if _, err := AnswerSeal(far, "token"); err == nil || !strings.Contains(err.Error(), "authentication failed") {
		t.Errorf("got %v", err)
	}
}
