package transport

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/pires/go-proxyproto"
)

// headerPatience is how long a load balancer has for its header, which it sends as soon as it has connected.
const headerPatience = 5 * time.Second

// ErrHealthCheck is what a load balancer does to see that the port is open.
var ErrHealthCheck = errors.New("the connection was closed before its first byte")

// ReadProxyHeader returns a connection with the addresses that its PROXY header gives.
func ReadProxyHeader(tcp *net.TCPConn) (net.Conn, error) {
	_ = tcp.SetReadDeadline(time.Now().Add(headerPatience))
	defer func() { _ = tcp.SetReadDeadline(time.Time{}) }()
	raw, err := cutProxyHeader(tcp)
	if len(raw) == 0 && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		return nil, ErrHealthCheck
	} else if err != nil {
		return nil, err
	}
	header, err := proxyproto.Read(bufio.NewReader(bytes.NewReader(raw)))
	if err != nil {
		return nil, err
	}
	if header.Command.IsLocal() { // the load balancer's own connection
		return &balancedConn{tcp, tcp.RemoteAddr(), tcp.LocalAddr()}, nil
	}
	from, to, isTCP := header.TCPAddrs()
	if !isTCP {
		return nil, errors.New("it is not for TCP")
	}
	return &balancedConn{tcp, from, to}, nil
}

// cutProxyHeader reads a header and no byte more, so that the socket needs no buffer in front of it. The library
// would read ahead, and refuse a header that comes in pieces.
func cutProxyHeader(r io.Reader) ([]byte, error) {
	const longestV1, fixedV2 = 107, 16
	var raw bytes.Buffer
	read := func(n int) error {
		_, err := io.CopyN(&raw, r, int64(n))
		return err
	}
	err := read(len(proxyproto.SIGV1))
	switch {
	case err != nil:
	case bytes.Equal(raw.Bytes(), proxyproto.SIGV1):
		for err == nil && raw.Len() < longestV1 && !bytes.HasSuffix(raw.Bytes(), []byte("\n")) {
			err = read(1)
		}
	case bytes.HasPrefix(proxyproto.SIGV2, raw.Bytes()):
		if err = read(fixedV2 - raw.Len()); err == nil {
			err = read(int(binary.BigEndian.Uint16(raw.Bytes()[fixedV2-2:])))
		}
	}
	return raw.Bytes(), err
}

// balancedConn is a connection through a load balancer, after the header. Socket options still reach it.
type balancedConn struct {
	*net.TCPConn
	from, to net.Addr
}

func (c *balancedConn) RemoteAddr() net.Addr { return c.from }
func (c *balancedConn) LocalAddr() net.Addr  { return c.to }
