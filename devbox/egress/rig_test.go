package egress

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"devgate/devbox/egress/secrets"
	"devgate/internal/config"
	"devgate/internal/link/wire"
	"devgate/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a session whose resolver and dialer are the test's, so that no packet leaves.
type rig struct {
	*Session
	mu                sync.Mutex
	resolved, dialled []string
	audit             strings.Builder
	// answer serves each connection that is dialled, if set.
	answer func(net.Conn)
	// arrival is what the guest says of each client.
	arrival wire.Arrival
}

var testNames = map[string]string{
	"example.com": "93.184.215.14", "www.example.com": "93.184.215.14", "badexample.com": "93.184.215.14",
	"dual.example.com": "2606:2800::1 93.184.215.14", "dns64.example.com": "64:ff9b::5db8:d70e", "mapped.example.com": "::ffff:127.0.0.1",
	"mixed.example.com": "93.184.215.14 10.0.0.1", "git.corp.example": "10.1.2.3", "self.example.com": "93.184.215.99",
}

func newRig(t *testing.T, allow ...string) *rig {
	dir := t.TempDir()
	state, err := store.Open(t.Context(), dir)
	must(t, err)
	t.Cleanup(func() { must(t, state.Close()) })
	settings := config.NewLive(&config.Config{})
	vault, err := secrets.Open(dir, state, settings)
	must(t, err)
	r := &rig{}
	hasKey := func(context.Context, string) bool { return true }
	proxy := New(Config{Settings: settings, Secrets: vault, HasKey: hasKey, Audit: slog.New(slog.NewTextHandler(&r.audit, nil))})
	t.Cleanup(proxy.Close)
	proxy.outside = outside{
		resolve: r.resolveName, dial: r.dialAddress, upstream: func(*url.URL) (*url.URL, error) { return nil, nil },
		own: func() ([]net.Addr, error) {
			return []net.Addr{&net.IPNet{IP: net.IPv4(93, 184, 215, 99), Mask: net.CIDRMask(24, 32)}}, nil
		},
	}
	r.Session = proxy.Session(Box{ID: "b", Owner: "alice", Thread: "main", Template: "default", Allow: allow}, emptyBox{})
	return r
}

func (r *rig) resolveName(_ context.Context, _, host string) (addresses []netip.Addr, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resolved = append(r.resolved, host)
	for text := range strings.FieldsSeq(testNames[host]) {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	return addresses, nil
}

func (r *rig) dialAddress(ctx context.Context, _, address string) (net.Conn, error) {
	if strings.HasPrefix(address, "[2606:") { // a route that loses every packet
		<-ctx.Done()
		return nil, ctx.Err()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dialled = append(r.dialled, address)
	near, far := net.Pipe()
	if r.answer != nil {
		go r.answer(far)
	}
	return near, nil
}

type emptyBox struct{}

func (emptyBox) Dial(context.Context, string) (Conn, error) {
	return nil, errors.New("nothing listens")
}
func (emptyBox) NameOf(context.Context, string) string { return "" }
func (emptyBox) Tell(context.Context, int, string)     {}

// listen serves the proxy on loopback, and returns its address.
func (r *rig) listen(t *testing.T) string {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		r.Serve(t.Context(), func() (Client, error) {
			conn, err := listener.AcceptTCP()
			return Client{Conn: conn, Arrival: r.arrival}, err
		})
	})
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

// ask sends the proxy a text, half-closes, and returns all of its answer.
func ask(t *testing.T, address, text string) string {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, text)
	must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
	answer, err := io.ReadAll(conn)
	must(t, err)
	return string(answer)
}
