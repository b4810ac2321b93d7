package devbox

import (
	"context"
	"errors"
	"io"
	"sync"

	"devgate/devbox/egress"
	"devgate/devbox/internal/tasks"
	"devgate/internal/link/wire"
	"devgate/internal/store"
)

// proxies serves the boxes whose network mode is proxy.
type proxies struct {
	tasks  *tasks.Group
	egress *egress.Proxy
	// sessions has the *egress.Session of each *wire.Link to such a box.
	sessions sync.Map
}

// network is the way out of a box in the mode proxy.
type network struct {
	*proxies
	box egress.Box
}

// networkOf returns nil for a box in any other mode.
func (p *proxies) networkOf(record store.Box) *network {
	if !record.Template.Network.Proxied() {
		return nil
	}
	return &network{p, egress.Box{
		ID: record.ID, Owner: record.Owner, Thread: record.Thread, Template: record.TemplateName, Allow: record.Template.Network.Allow,
	}}
}

// Authority returns, as PEM, the certificate that a box behind the proxy must trust, and "" for any other box.
// A backend whose guest cannot write the box's /etc puts it there.
func (s Spec) Authority() string {
	if s.network == nil {
		return ""
	}
	return s.network.egress.Authority()
}

func (s Spec) proxySettings() *wire.Proxy {
	if s.network == nil {
		return nil
	}
	return &wire.Proxy{Authority: s.Authority(), Direct: s.network.box.Direct()}
}

// serve passes the box's requests on for as long as the link lasts.
func (n *network) serve(ctx context.Context, link *wire.Link) error {
	if n == nil {
		return nil
	}
	_, arrivals, err := wire.OpProxy.Open(ctx, link, "", wire.None{})
	if err != nil {
		return err
	}
	session := n.egress.Session(n.box, guestSide{link})
	n.sessions.Store(link, session)
	started := n.tasks.Go(func() {
		defer n.sessions.Delete(link)
		ctx, cancel := context.WithCancel(n.tasks.Context())
		defer cancel()
		go func() {
			select {
			case <-link.Done():
			case <-ctx.Done():
			}
			cancel()
			link.Close() // a new link mends a proxy that has ended
		}()
		session.Serve(ctx, func() (egress.Client, error) { return nextClient(ctx, arrivals) })
	})
	if !started {
		return tasks.ErrClosed
	}
	return nil
}

func nextClient(ctx context.Context, arrivals *wire.Stream) (egress.Client, error) {
	for {
		var arrival wire.Arrival
		// An arrival is kept as long as its connection, and an honest one has at most a host's name.
		if err := wire.Receive(io.LimitReader(arrivals, 1<<10), &arrival); err != nil {
			return egress.Client{}, err
		}
		conn, err := claim(ctx, arrivals.Link(), arrival)
		if err == nil {
			return egress.Client{Conn: conn, Arrival: arrival}, nil
		}
		if _, gone := errors.AsType[*wire.Error](err); !gone {
			return egress.Client{}, err
		}
	}
}

// claim gives a connection a lane where it can, since any may turn out to be a download.
func claim(ctx context.Context, link *wire.Link, arrival wire.Arrival) (egress.Conn, error) {
	if arrival.Question == nil {
		if lane, err := link.ClaimOnLane(ctx, arrival.ID); !errors.Is(err, errors.ErrUnsupported) {
			return lane, err
		}
	}
	_, stream, err := wire.OpClaim.Open(ctx, link, "", arrival.ID)
	if err != nil {
		return nil, err
	}
	return stream.Conn(), nil
}

// guestSide is what the proxy asks of a guest.
type guestSide struct{ link *wire.Link }

func (g guestSide) Dial(ctx context.Context, address string) (egress.Conn, error) {
	_, stream, err := wire.OpDial.Open(ctx, g.link, "", wire.Address{Network: wire.OwnNetwork, Address: address})
	if err != nil {
		return nil, err
	}
	return stream.Conn(), nil
}

func (g guestSide) NameOf(ctx context.Context, address string) string {
	name, _ := wire.OpNameOf.Call(ctx, g.link, "", address)
	return name
}

func (g guestSide) Tell(ctx context.Context, port int, text string) {
	_, _ = wire.OpTell.Call(ctx, g.link, "", wire.Tell{Port: port, Text: text})
}

// dialOut connects to what a box behind the proxy could not reach itself, for the reason inside.
func (b *Box) dialOut(ctx context.Context, address string, inside error) (Conn, error) {
	if _, answered := errors.AsType[*wire.Error](inside); !answered || b.HoldsLock() {
		return nil, inside
	}
	link, err := b.link(ctx)
	if err != nil {
		return nil, err
	}
	session, ok := b.opener.proxies.sessions.Load(link)
	if !ok {
		return nil, inside
	}
	return session.(*egress.Session).Forward(ctx, address, inside)
}
