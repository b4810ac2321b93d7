package egress

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"

	"devgate/internal/link/wire"
)

func TestOnlyCoveredNamesAreLookedUp(t *testing.T) {
	for _, c := range []struct {
		rule, name string
		kind       wire.RecordType
		want       wire.Outcome
		looksUp    bool
	}{
		{"*", "example.com", wire.RecordA, wire.Found, true},
		{"*", "nowhere.example.com", wire.RecordA, wire.NoSuchName, true},
		{"example.com:5432", "Example.COM", wire.RecordA, wire.Found, true},
		{"example.com", "data.example.com", wire.RecordA, wire.NoSuchName, false},
		{"example.com", "_data._tcp.example.com", wire.RecordSRV, wire.NoSuchName, false},
		{"*.example.com", "_db._tcp.example.com", wire.RecordSRV, wire.Found, true},
		{"*.example.com", "badexample.com", wire.RecordTXT, wire.NoSuchName, false},
		{"10.0.0.0/8", "git.corp.example", wire.RecordA, wire.NoSuchName, false},
		{"*", "vault.internal", wire.RecordTXT, wire.NoSuchName, false},
		{"*", "10.1.2.3", wire.RecordA, wire.NoSuchName, false},
		{"*", "example.com:25", wire.RecordA, wire.NoSuchName, false},
		{"*", "app.localhost", wire.RecordA, wire.OwnName, false},
		{"example.com", "app.localhost", wire.RecordA, wire.OwnName, false},
		{"db.localhost:5432", "db.localhost", wire.RecordA, wire.Found, false},
	} {
		r := newRig(t, c.rule)
		r.outside.records = func(_ context.Context, _ wire.RecordType, name string) ([]wire.Record, error) {
			r.resolved = append(r.resolved, name)
			return nil, nil
		}
		got := (&client{Session: r.Session}).answer(t.Context(), wire.Question{Name: c.name, Type: c.kind})
		if got.Outcome != c.want || len(r.resolved) > 0 != c.looksUp || c.looksUp && !strings.Contains(r.audit.String(), "allowed=true") {
			t.Errorf("%+v: the outcome is %d after looking up %v; the audit log has %s", c, got.Outcome, r.resolved, &r.audit)
		}
	}
}

func TestARedirectedConnectionFollowsTheRules(t *testing.T) {
	for to, want := range map[string]string{
		"example.com:22": wire.Connected + "hello", "93.184.215.14:22": wire.Connected + "hello", "example.com:23": "", "example.com": "",
		"git.corp.example:22": "", "169.254.169.254:22": "", "[::ffff:10.0.0.1]:22": "", "127.0.0.1:22": "",
	} {
		r := newRig(t, "*:22")
		r.arrival.To, r.answer = to, func(conn net.Conn) {
			_, _ = io.WriteString(conn, "hello")
			_ = conn.Close()
		}
		conn, err := net.Dial("tcp", r.listen(t))
		must(t, err)
		got, err := io.ReadAll(conn)
		must(t, err)
		must(t, conn.Close())
		if string(got) != want || want == "" && len(r.dialled) > 0 {
			t.Errorf("%s: got %q after dialling %v", to, got, r.dialled)
		}
	}
}
