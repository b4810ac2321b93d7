package mcpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"devgate/devbox"
	"devgate/internal/config"
)

// maxExchanges bounds the open requests, since the SDK makes one for each that the server sends.
const maxExchanges = 64

// overHTTP returns a transport that lasts as long as l. The SDK follows no redirect to another origin, so the
// headers go to the server alone.
func (c *Client) overHTTP(l *link) sdk.Transport {
	base := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxResponseHeaderBytes: 1 << 20, IdleConnTimeout: time.Minute}
	if !c.config.Server.BesideGateway() {
		base.Proxy = nil
		base.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := c.config.Box.Dial(ctx, address)
			if err != nil {
				return nil, err
			}
			return boxConn{conn}, nil
		}
	}
	context.AfterFunc(l.ctx, base.CloseIdleConnections)
	return &sdk.StreamableClientTransport{
		Endpoint: c.config.Server.URL, HTTPClient: &http.Client{Transport: &requester{server: c.config.Server, link: l, base: base}},
		DisableStandaloneSSE: true, MaxEventSize: maxMessage,
	}
}

// requester adds a server's headers, and bounds its responses.
type requester struct {
	server config.MCPServer
	link   *link
	base   http.RoundTripper
	open   atomic.Int32
}

func (r *requester) RoundTrip(request *http.Request) (*http.Response, error) {
	defer r.open.Add(-1)
	if r.open.Add(1) > maxExchanges {
		r.link.fail(errors.New("it sent a flood of requests"))
	}
	if r.link.ctx.Err() != nil {
		return nil, context.Cause(r.link.ctx)
	}
	ctx, cancel := context.WithCancel(request.Context())
	detach := context.AfterFunc(r.link.ctx, cancel)
	done := func() {
		detach()
		cancel()
	}
	request = request.Clone(ctx)
	for name, value := range r.server.Headers {
		request.Header.Set(name, value)
	}
	for name, source := range r.server.HeadersFrom {
		request.Header.Set(name, r.server.Credentials[source])
	}
	if r.server.TokenFrom != "" {
		request.Header.Set("Authorization", "Bearer "+r.server.Credentials[r.server.TokenFrom])
	}
	response, err := r.base.RoundTrip(request)
	if err != nil {
		done()
		return nil, err
	}
	response.Body = &body{ReadCloser: response.Body, link: r.link, done: done}
	return response, nil
}

type body struct {
	io.ReadCloser
	link *link
	done func()
	size int
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.size += n; b.size > maxMessage {
		err = fmt.Errorf("a response is over the limit of %v", config.Size(maxMessage))
		b.link.fail(err)
	}
	return n, err
}

func (b *body) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}

// boxConn lets net/http use a connection in a box. Contexts take the place of deadlines.
type boxConn struct{ devbox.Conn }

func (boxConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (boxConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (boxConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (boxConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (boxConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
