package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// The numbers of RFC 1928.
const (
	socksVersion = 5

	socksNoLogin, socksNoMethod     = 0, 0xff
	socksConnect                    = 1
	socksIPv4, socksName, socksIPv6 = 1, 3, 4

	socksGranted, socksNotAllowed, socksUnreachable, socksRefused, socksUnsupported = 0, 2, 4, 5, 7
)

func (c *client) serveSOCKS(ctx context.Context) {
	reply := func(code byte) { _, _ = c.conn.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0}) }
	_ = c.conn.SetDeadline(time.Now().Add(headTimeout))
	address, err := readSOCKS(c.conn)
	if errors.Is(err, errors.ErrUnsupported) {
		c.tell(ctx, errors.New("the proxy makes TCP connections only; UDP and listening need the network mode open"))
		reply(socksUnsupported)
	}
	if err != nil {
		return
	}
	_ = c.conn.SetDeadline(time.Time{})
	to, err := c.parse(ctx, address, 0)
	if err != nil {
		c.tell(ctx, c.refuseMalformed(address, err))
		reply(socksNotAllowed)
		return
	}
	conn, intercept, err := c.open(ctx, to)
	if err == nil {
		reply(socksGranted)
		c.carry(ctx, c.conn, conn, to, intercept)
		return
	}
	c.tell(ctx, err)
	switch {
	case statusOf(err) == http.StatusForbidden:
		reply(socksNotAllowed)
	case errors.Is(err, syscall.ECONNREFUSED):
		reply(socksRefused)
	default:
		reply(socksUnreachable)
	}
}

// readSOCKS greets a client, and returns the host and port that it asks for.
func readSOCKS(conn io.ReadWriter) (address string, err error) {
	read := func(n byte) []byte {
		data := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(conn, data)
		}
		return data
	}
	if methods := read(read(2)[1]); err != nil || !slices.Contains(methods, socksNoLogin) {
		_, _ = conn.Write([]byte{socksVersion, socksNoMethod})
		return "", errors.New("the client insists on a login")
	}
	_, err = conn.Write([]byte{socksVersion, socksNoLogin})
	var host string
	head := read(4)
	switch head[3] {
	case socksIPv4:
		host = net.IP(read(net.IPv4len)).String()
	case socksIPv6:
		host = net.IP(read(net.IPv6len)).String()
	case socksName:
		host = string(read(read(1)[0]))
	}
	port := binary.BigEndian.Uint16(read(2))
	if err == nil && head[1] != socksConnect {
		err = errors.ErrUnsupported
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), err
}
