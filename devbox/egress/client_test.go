package egress

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/net/http/httpproxy"
	"pgregory.net/rapid"
)

func wantIn(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("want %q in %q", phrase, text)
		}
	}
}

// describeRequest answers with the request's line and its password for a proxy, which after a CONNECT is in the tunnel.
func describeRequest(conn net.Conn) {
	defer conn.Close()
	if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
		fmt.Fprintf(conn, "HTTP/1.0 200 OK\r\n\r\n%s %s [%s]", request.Method, request.RequestURI, request.Header.Get("Proxy-Authorization"))
	}
}

func TestTheGatewaysOwnProxyIsObeyed(t *testing.T) {
	r := newRig(t, "*")
	r.answer = describeRequest
	r.outside.upstream = (&httpproxy.Config{
		HTTPProxy: "http://me:pw@plain.corp:3128", HTTPSProxy: "me:pw@secure.corp:3128", NoProxy: "www.example.com",
	}).ProxyFunc()
	proxy := r.listen(t)
	wantIn(t, ask(t, proxy, "GET http://Example.com./a%2Fb?x;y HTTP/1.0\r\n\r\n"), "GET http://example.com/a%2Fb?x;y [Basic bWU6cHc=]")
	wantIn(t, ask(t, proxy, "GET http://www.example.com/ HTTP/1.0\r\nProxy-Authorization: mine\r\n\r\n"), "GET / []")
	wantIn(t, ask(t, proxy, "CONNECT 10.0.0.1:22 HTTP/1.0\r\n\r\n"), "HTTP/1.1 403 devgate: 10.0.0.1:22 is refused: 10.0.0.1 is a private address")
	wantIn(t, ask(t, proxy, "CONNECT git.corp.example:22 HTTP/1.0\r\n\r\n"), "10.1.2.3 is a private address")
	wantIn(t, ask(t, proxy, "CONNECT wiki:443 HTTP/1.0\r\n\r\n"), "it is an internal name")

	// Only that proxy can resolve this name.
	conn, err := net.Dial("tcp", proxy)
	must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "CONNECT unknown.example:443 HTTP/1.0\r\n\r\n")
	answer, err := io.ReadAll(conn)
	must(t, err)
	wantIn(t, string(answer), "established\r\n\r\nCONNECT unknown.example:443 [Basic bWU6cHc=]")
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Join(r.dialled, " "); got != "plain.corp:3128 93.184.215.14:80 secure.corp:3128" {
		t.Errorf("dialled %s", got)
	}
}

func TestBadRequestsGetAnAnswer(t *testing.T) {
	r := newRig(t, "example.com")
	r.answer = describeRequest
	proxy := r.listen(t)
	for request, want := range map[string]string{
		"GET / HTTP/1.0\r\n\r\n":                      "this is the box's proxy",
		"GET ftp://example.com/ HTTP/1.0\r\n\r\n":     "this is the box's proxy",
		"CONNECT example.com HTTP/1.0\r\n\r\n":        "it has no port",
		"CONNECT example.com:99999 HTTP/1.0\r\n\r\n":  "a port is a number",
		"nonsense\r\n\r\n":                            "400 Bad Request",
		"\x05\x01\x02":                                "\x05\xff",
		"\x05\x01\x00\x05\x03\x00\x01abcd\x00\x35":    "\x05\x00\x05\x07",
		"\x05\x01\x00\x05\x01\x00\x03\x03a.b\x00\x50": "\x05\x00\x05\x02",
		"\x05\x01\x00\x05\x01\x00\x03\x03a\nb\x00P":   "\x05\x00\x05\x02",

		"GET http://example.com/ HTTP/1.0\r\nX: " + strings.Repeat("x", 2*maxHead) + "\r\n\r\n": "431",
		// Each request on a connection is decided by itself.
		"GET http://example.com/ HTTP/1.1\r\nHost: a\r\n\r\nGET http://a.b/ HTTP/1.1\r\nHost: example.com\r\n\r\n": "a.b:80 is refused",
	} {
		wantIn(t, ask(t, proxy, request), want)
	}
}

func TestAnEchoIsMaskedHoweverItIsSplit(t *testing.T) {
	const secret = "s3cs3cret-token"
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		must(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{secret, secret[:3], secret[:14], secret[7:], "text"})).Draw(t, "pieces")
		text := strings.Join(pieces, "")
		var reads []io.Reader
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "read")
			reads, rest = append(reads, strings.NewReader(rest[:n])), rest[n:]
		}
		body := &maskedBody{
			ReadCloser: io.NopCloser(iotest.DataErrReader(io.MultiReader(reads...))), mask: mask{}.with(secret, "text"), response: &http.Response{},
		}
		got, err := io.ReadAll(body)
		if want := strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret))); err != nil || string(got) != want {
			t.Fatalf("got %q (%v), want %q", got, err, want)
		}
	})
}
