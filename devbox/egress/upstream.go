package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/proxy"

	"devgate/internal/config/netrule"
)

func isSOCKS(via *url.URL) bool { return strings.HasPrefix(via.Scheme, "socks5") }

// dialUpstream connects through the gateway's own proxy. That gets the name, by which it may have rules too.
func (s *Session) dialUpstream(ctx context.Context, via *url.URL, to netrule.Target, use purpose) (net.Conn, error) {
	port := cmp.Or(via.Port(), map[string]string{"http": "80", "https": "443"}[via.Scheme], "1080")
	raw, err := s.outside.dial(ctx, "tcp", net.JoinHostPort(via.Hostname(), port))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := raw
	if via.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: via.Hostname(), RootCAs: s.outside.roots})
	}
	switch {
	case isSOCKS(via):
		var dialer proxy.Dialer
		if dialer, err = proxy.FromURL(via, dialled{raw}); err == nil {
			_, err = dialer.Dial("tcp", to.String())
		}
	case use == tunnel:
		err = askForTunnel(conn, via, to)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

// dialled gives a connection that is there already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }

func askForTunnel(conn net.Conn, via *url.URL, to netrule.Target) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(), Header: http.Header{}}
	if via.User != nil {
		password, _ := via.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// What follows the head belongs to the tunnel, so none of it may be buffered.
	response, err := http.ReadResponse(bufio.NewReader(byteAtATime{io.LimitReader(conn, maxHead)}), request) //nolint:bodyclose // its body is the tunnel
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("it answers %.100s", response.Status)
	}
	return err
}

type byteAtATime struct{ from io.Reader }

func (b byteAtATime) Read(p []byte) (int, error) { return b.from.Read(p[:min(len(p), 1)]) }
