package egress

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"devgate/internal/config/netrule"
	"devgate/internal/link/boxnet"
)

var defaultPorts = map[string]uint16{"http": 80, "https": 443}

// serveRequest serves a request to the proxy itself. ctx, unlike the request's own, outlasts the client's half-close.
func (c *client) serveRequest(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	to, err := c.parse(ctx, r.URL.Host, defaultPorts[r.URL.Scheme])
	switch {
	case r.URL.Host == "" || r.Method != http.MethodConnect && defaultPorts[r.URL.Scheme] == 0:
		http.Error(w, "devgate: this is the box's proxy; ask it for an http:// or https:// URL, or to CONNECT", http.StatusBadRequest)
	case err != nil || to.Port == 0:
		http.Error(w, explain(c.refuseMalformed(r.URL.Host, err)), http.StatusBadRequest)
	case r.Method == http.MethodConnect:
		c.serveConnect(ctx, w, r, to)
	default:
		c.servePlain(r.Context(), w, r.WithContext(ctx), to)
	}
}

func (c *client) refuseMalformed(host string, cause error) error {
	c.journal.note(c.box, decision{rule: "malformed"})
	if cause == nil {
		return fmt.Errorf("%.260q is refused: it has no port", host)
	}
	return fmt.Errorf("%.260q is refused: %w", host, cause)
}

func (c *client) serveConnect(ctx context.Context, w http.ResponseWriter, r *http.Request, to netrule.Target) {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	conn, intercept, err := c.open(ctx, to)
	if err != nil {
		if r.UserAgent() != boxnet.SSHAgent {
			c.tell(ctx, err)
		}
		// Many programs show the status line, and few the body.
		text := explain(err)
		fmt.Fprintf(c.conn, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%[2]s\n",
			statusOf(err), text, len(text)+1)
		return
	}
	_, _ = io.WriteString(c.conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	c.carry(ctx, readFrom{c.conn, io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), c.conn)}, conn, to, intercept)
}

// readFrom is a connection of which some has been read ahead.
type readFrom struct {
	Conn
	from io.Reader
}

func (r readFrom) Read(p []byte) (int, error) { return r.from.Read(p) }

// servePlain passes on a request that names its whole URL. BusyBox's wget asks so for https too, and then
// half-closes, which ends asking.
func (c *client) servePlain(asking context.Context, w http.ResponseWriter, r *http.Request, to netrule.Target) {
	conn, err := c.dial(r.Context(), to, purpose(r.URL.Scheme))
	if err != nil {
		c.fail(w, r, err)
		return
	}
	defer conn.Close()
	defer context.AfterFunc(asking, func() { conn.losePatience(idleTimeout) })()
	transport := c.transport(to, func(context.Context) (net.Conn, error) { return conn, nil })
	transport.DisableKeepAlives, transport.Proxy = true, http.ProxyURL(conn.via)
	if r.URL.Scheme == "https" && !conn.inside {
		c.passWithSecrets(w, r, to, conn.rule, transport)
		return
	}
	c.passer(to, r.URL.Scheme, transport).ServeHTTP(w, r)
}

func (c *client) transport(to netrule.Target, dial func(context.Context) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		TLSClientConfig: &tls.Config{ServerName: to.Host, RootCAs: c.outside.roots}, TLSHandshakeTimeout: dialTimeout,
		DisableCompression: true, MaxResponseHeaderBytes: 1 << 20, IdleConnTimeout: idleTimeout,
	}
}

// passer returns what passes one request to a host. It never follows a redirect.
func (c *client) passer(to netrule.Target, scheme string, transport http.RoundTripper) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: silent,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = &url.URL{
				Scheme: scheme, Host: to.String(), Path: r.In.URL.Path, RawPath: r.In.URL.RawPath,
				RawQuery: r.In.URL.RawQuery, ForceQuery: r.In.URL.ForceQuery,
			}
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} { // a reverse proxy drops them
				if values, sent := r.In.Header[name]; sent {
					r.Out.Header[name] = values
				}
			}
			// The gateway's own proxy is told this host, so it has the spelling that was checked.
			if r.Out.Host = to.String(); to.Port == defaultPorts[scheme] {
				r.Out.Host = r.Out.Host[:strings.LastIndexByte(r.Out.Host, ':')]
			}
		},
		ModifyResponse: func(response *http.Response) error {
			statusAsTrailers(response)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			c.fail(w, r, fmt.Errorf("the request to %s failed: %w", to, bare(err)))
		},
	}
}

func (c *client) fail(w http.ResponseWriter, r *http.Request, err error) {
	c.tell(r.Context(), err)
	http.Error(w, explain(err), statusOf(err))
}
