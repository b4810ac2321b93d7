package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"devgate/internal/config/netrule"
)

// A purpose is what a connection is for, as the scheme that chooses the gateway's own proxy.
type purpose string

const (
	tunnel    purpose = "https"
	plainHTTP purpose = "http"
)

// far is a connection that counts against its box's limit.
type far struct {
	net.Conn
	// inside means that it leads to a server in the box.
	inside bool
	// rule allowed it.
	rule string
	// via is the gateway's own proxy, if the connection leads there and awaits a plain request.
	via     *url.URL
	release func()
	// patience, unless 0, is how long the host may be silent.
	patience atomic.Int64
}

// losePatience is for a connection whose client has ended its side, and so may be gone.
func (f *far) losePatience(patience time.Duration) {
	f.patience.Store(int64(patience))
	_ = f.SetReadDeadline(time.Now().Add(patience))
}

func (f *far) Read(p []byte) (int, error) {
	if patience := f.patience.Load(); patience != 0 {
		_ = f.SetReadDeadline(time.Now().Add(time.Duration(patience)))
	}
	return f.Conn.Read(p)
}

func (f *far) CloseWrite() error {
	f.losePatience(halfOpenTimeout)
	if half, ok := f.Conn.(Conn); ok {
		return half.CloseWrite()
	}
	return f.Conn.Close()
}

func (f *far) Close() error {
	f.release()
	return f.Conn.Close()
}

func (s *Session) reserve(to netrule.Target) (release func(), err error) {
	release = sync.OnceFunc(func() { s.open.Add(-1) })
	if s.open.Add(1) > maxConnections {
		release()
		return nil, s.refuse(&refusal{to, "connections", fmt.Sprintf("this box has %d connections open, which is the limit; close some", maxConnections)})
	}
	return release, nil
}

// dial tries the box first: its loopback and its hosts file are its own, also for a program that ignores no_proxy.
func (s *Session) dial(ctx context.Context, to netrule.Target, use purpose) (*far, error) {
	release, err := s.reserve(to)
	if err != nil {
		return nil, err
	}
	if conn, err := s.guest.Dial(ctx, to.String()); err == nil {
		return &far{Conn: conn, inside: true, release: release}, nil
	}
	release()
	conn, err := s.dialOutside(ctx, to, use)
	if r, ok := errors.AsType[*refusal](err); ok && to.Loopback() {
		r.reason = "nothing in the box listens there, and as for the gateway's machine, " + r.reason
	}
	return conn, err
}

func (s *Session) dialOutside(ctx context.Context, to netrule.Target, use purpose) (*far, error) {
	release, err := s.reserve(to)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn := &far{release: release}
	if err := s.connect(ctx, conn, to, use); err != nil {
		release()
		if r, ok := errors.AsType[*refusal](err); ok {
			return nil, s.refuse(r)
		}
		return nil, fmt.Errorf("cannot reach %s: %w", to, bare(err))
	}
	return conn, nil
}

func (s *Session) connect(ctx context.Context, conn *far, to netrule.Target, use purpose) error {
	via, err := s.outside.upstream(&url.URL{Scheme: string(use), Host: to.String()})
	if err != nil {
		return errors.New("the gateway's HTTP_PROXY or HTTPS_PROXY is no URL")
	}
	if to.Loopback() {
		via = nil
	}
	permit, err := s.decide(ctx, to, via != nil)
	if err != nil {
		return err
	}
	conn.rule = permit.rule
	s.journal.note(s.box, decision{to: to, allowed: true, rule: permit.rule})
	if via == nil {
		conn.Conn, err = s.race(ctx, permit.addresses, to.Port)
		return err
	}
	if conn.Conn, err = s.dialUpstream(ctx, via, to, use); err != nil {
		return fmt.Errorf("the gateway's own proxy: %s", bare(err).Error())
	}
	if use == plainHTTP && !isSOCKS(via) {
		conn.via = &url.URL{Scheme: "http", Host: via.Host, User: via.User} // TLS to it, if any, is in place
	}
	return nil
}

// bare leaves out the gateway's own addresses, which the errors of package net have.
func bare(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure.Err
	}
	return err
}

// race connects to whichever address answers first. Each has a head start on the next (RFC 8305).
func (s *Session) race(ctx context.Context, addresses []netip.Addr, port uint16) (net.Conn, error) {
	const headStart, mostTried = 250 * time.Millisecond, 16
	type outcome struct {
		conn net.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	decided, outcomes := make(chan struct{}), make(chan outcome)
	defer close(decided)
	addresses = addresses[:min(len(addresses), mostTried)]
	var first error
	for started, failed := 0, 0; failed < len(addresses); {
		var next <-chan time.Time
		if started < len(addresses) {
			address := netip.AddrPortFrom(addresses[started], port)
			started, next = started+1, time.After(headStart)
			go func() {
				conn, err := s.outside.dial(ctx, "tcp", address.String())
				select {
				case outcomes <- outcome{conn, err}:
				case <-decided:
					if err == nil {
						_ = conn.Close()
					}
				}
			}()
		}
		select {
		case <-next:
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, nil
			}
			failed, first = failed+1, cmp.Or(first, o.err)
		}
	}
	return nil, first
}
