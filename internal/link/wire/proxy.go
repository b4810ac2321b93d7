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
	// OpNameOf returns the name for which the box was told an address, or "".
	OpNameOf Op[string, string] = "name-of"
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

// Connected starts the data of a redirected connection.
const Connected = "\x00"

// Question is a lookup in the DNS.
type Question struct {
	Name string
	Type RecordType
}

// RecordType is a type of DNS record.
type RecordType string

// The types that a box can look up. For RecordA it learns only whether there is an address.
const (
	RecordA   RecordType = "A"
	RecordSRV RecordType = "SRV"
	RecordTXT RecordType = "TXT"
	RecordMX  RecordType = "MX"
	RecordNS  RecordType = "NS"
)

// Outcome is what is known of a name.
type Outcome int

// The outcomes of a Question. OwnName is a name of the box's loopback.
const (
	NoAnswer Outcome = iota
	NoSuchName
	Found
	OwnName
)

// Answer is the reply to a Question.
type Answer struct {
	Outcome Outcome
	Records []Record
}

// Record is a text, or a host's name with the numbers that its type has.
type Record struct {
	Text                   string
	Priority, Weight, Port uint16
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
