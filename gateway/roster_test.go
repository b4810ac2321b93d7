package gateway

import (
	"bytes"
	"context"
	"log/slog"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"devgate/internal/config"
)

func newcomer(owner, from string) *conn {
	c := &conn{from: netip.MustParseAddr(from)}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.login.identity.Owner = owner
	return c
}

func TestAFloodOfHandshakesGivesWayToAnotherSource(t *testing.T) {
	r, caps := newRoster(), config.Caps{Handshakes: 4, HandshakesPerSource: 3}
	var all []*conn
	for i, row := range [][2]string{
		{"2001:db8::1", ""}, {"2001:db8::2", ""}, {"2001:db8::3", ""}, {"2001:db8::4", "caps.handshakes_per_source"},
		{"192.0.2.1", ""}, {"192.0.2.2", ""}, {"2001:db8::5", "caps.handshakes)"},
	} {
		all = append(all, newcomer("", row[0]))
		if err := r.arrive(all[i], caps); (err == nil) != (row[1] == "") || err != nil && !strings.Contains(err.Error(), row[1]) {
			t.Errorf("%s gave %v", row[0], err)
		}
	}
	for i, c := range all {
		if displaced := c.ctx.Err() != nil; displaced != (i == 0) {
			t.Errorf("connection %d: displaced is %v", i, displaced)
		}
		r.leave(c)
	}
	if r.handshakes != 0 || len(r.waiting) != 0 {
		t.Errorf("%d handshakes are left, in %v", r.handshakes, r.waiting)
	}
}

func TestSeveralOwnersFloodsLeaveRoomForAnother(t *testing.T) {
	r, caps := newRoster(), config.Caps{Handshakes: 1, HandshakesPerSource: 1, Connections: 100, ConnectionsPerOwner: 50}
	flood := func(owner string) (admitted int) {
		for ; ; admitted++ {
			c := newcomer(owner, "192.0.2.1")
			must(t, r.arrive(c, caps))
			if r.admit(c, caps) != nil {
				r.leave(c)
				return admitted
			}
		}
	}
	if got := [4]int{flood("a"), flood("b"), flood("c"), flood("d")}; got != [4]int{50, 40, 8, 2} {
		t.Errorf("the owners got %v connections", got)
	}
	for _, c := range r.all() {
		r.leave(c)
	}
	if r.admitted != 0 || len(r.owners) != 0 {
		t.Errorf("%d connections are left, of %v", r.admitted, r.owners)
	}
}

func TestAFloodOfRefusalsIsSummedUp(t *testing.T) {
	var log bytes.Buffer
	r, lines := &refusals{audit: slog.New(slog.NewTextHandler(&log, nil))}, 0
	for i := range 1000 {
		for _, source := range []string{"one", strconv.Itoa(i)} {
			if r.admits(refused{"from", source}) {
				lines++
			}
		}
	}
	r.flush(time.Time{})
	if lines != 139 || !strings.Contains(log.String(), "count=980") || !strings.Contains(log.String(), "count=881") {
		t.Errorf("%d lines, and %s", lines, &log)
	}
}

func TestAKeyFileThatIsEmptyForAMomentEndsNoConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, time.Minute)
	client := r.dial()
	saved, err := os.ReadFile(r.keysFile)
	must(t, err)
	must(t, os.Truncate(r.keysFile, 0))
	doubted := r.server.recheck(nil)
	must(t, os.WriteFile(r.keysFile, saved, 0o600))
	if len(doubted) != 1 || len(r.server.recheck(doubted)) != 0 || output(t, client, "echo here") != "here" {
		t.Errorf("in doubt: %v", doubted)
	}
}
