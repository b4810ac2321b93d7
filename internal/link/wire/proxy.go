package wire

import (
	"net"

	"github.com/libp2p/go-yamux/v5"
)

// Operations of a box whose way out is the gateway. The guest reads nothing of what its clients send.
const (
	// OpProxy sends an Arrival for each connection to the box's proxy port, until the hang-up. Between links,
	// connections wait.
	OpProxy Op[None, None] = "proxy"
	// OpTell writes a line to the stderr of the process behind a connection to the proxy, if that can be done.
	OpTell Op[Tell, None] = "tell"
)

// OwnNetwork is, in an Address, "tcp" for the names that the box knows without DNS.
const OwnNetwork = "own"

// Proxy is how a box's programs reach the network.
type Proxy struct {
	// Authority is the gateway's certificate, as PEM.
	Authority string
	// Direct lists the hosts that programs need not ask the proxy for.
	Direct []string
}

// Tell is the request of OpTell.
type Tell struct {
	// Port is that of the connection's Arrival.
	Port int
	Text string
}

// Conn is a stream as a net.Conn, whose deadlines give timeouts.
type Conn struct {
	*yamux.Stream
	operation *Stream
}

var _ net.Conn = Conn{}

// Conn returns the stream as a connection.
func (s *Stream) Conn() Conn { return Conn{s.stream, s} }

// Close hangs up, after what was written.
func (c Conn) Close() error {
	_ = c.CloseWrite()
	return c.operation.Close()
}
