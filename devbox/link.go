package devbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"devgate/internal/link/unixsock"
	"devgate/internal/link/wire"
	"devgate/internal/store"
)

const (
	// connectTimeout bounds the way from a container that exists to a guest that answers.
	connectTimeout = 2 * time.Minute
	// socketPatience is how long a guest has to dial the socket before the exec stream is tried. A desktop
	// engine mounts the socket's folder, but cannot connect through it.
	socketPatience = 2 * time.Second
	greetTimeout   = 15 * time.Second
)

// guest is a link that is ready for use. Its zero is no link.
type guest struct {
	link    *wire.Link
	account wire.Account
}

func (g guest) alive() bool { return g.link != nil && g.link.Alive() }

func (g guest) close() {
	if g.link != nil {
		g.link.Close()
	}
}

func (m *Manager) spec(record store.Box) Spec {
	spec := Spec{
		Container: record.Container, Workspace: record.Workspace, Template: record.Template, Token: record.Token,
		LinkDir: m.linkDir(record.Container), manifestImage: record.Manifest != nil && record.Manifest.Image != "",
		network: m.networkOf(record),
	}
	if spec.manifestImage {
		spec.OperatorImage = m.Templates()[record.TemplateName].Image
	}
	return spec
}

func (m *Manager) linkDir(container string) string { return filepath.Join(m.config.Dir, container) }

// makeLinkDir makes a folder that any user in the box may enter, inside one that none on the host may.
func makeLinkDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755) //nolint:gosec // as above
}

// connect links to the guest of a container, which it first starts if start is set.
func connect(ctx context.Context, backend Backend, spec Spec, start bool) (guest, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, wire.ErrNoAnswer)
	defer cancel()
	// The socket is there only while a guest is awaited, so a linked box has nothing to knock on.
	listener, err := unixsock.Listen(filepath.Join(spec.LinkDir, wire.SocketName))
	if err != nil {
		return guest{}, fmt.Errorf("cannot listen for the box: %w", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	if start {
		if err := backend.Start(ctx, spec); err != nil {
			return guest{}, err
		}
	}
	link, err := awaitGuest(ctx, backend, spec, listener)
	if err != nil {
		return guest{}, err
	}
	account, err := configure(ctx, link, spec)
	if err != nil {
		link.Close()
		if len(spec.Binds) > 0 && !errors.Is(err, ErrLinkLost) {
			_ = backend.Stop(ctx, spec.Container) // it may have a folder that it should not
		}
		return guest{}, fmt.Errorf("cannot set up the box: %w", err)
	}
	return guest{link, account}, nil
}

// configure tells a guest about its box, and serves its proxy.
func configure(ctx context.Context, link *wire.Link, spec Spec) (wire.Account, error) {
	account, err := wire.OpConfigure.Call(ctx, link, "", spec.settings())
	if err == nil && !spec.unclaimed {
		err = spec.network.serve(ctx, link)
	}
	return account, err
}

// awaitGuest takes whichever kind of link comes about, for as long as the container runs.
func awaitGuest(ctx context.Context, backend Backend, spec Spec, listener *net.UnixListener) (*wire.Link, error) {
	const streamTries = 3
	for failures := 0; ; {
		status, err := backend.Inspect(ctx, spec)
		if err != nil {
			return nil, err
		}
		if !status.Running {
			return nil, fmt.Errorf("the box ended as soon as it started: %s",
				cmp.Or(status.Complaint, "if its template sets resources, raise them"))
		}
		if status.Socket {
			if link := acceptGuest(ctx, listener, spec.Token); link != nil {
				link.SocketDir = spec.LinkDir
				return link, nil
			}
		}
		stream, err := dialGuest(ctx, backend, spec)
		if err == nil {
			var link *wire.Link
			if link, err = greet(ctx, stream, spec.Token); err == nil {
				return link, nil
			}
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if !errors.Is(err, ErrNoStream) {
			if failures++; failures == streamTries {
				return nil, fmt.Errorf("cannot reach the box: %w; `box stop` restarts it", err)
			}
		}
	}
}

func dialGuest(ctx context.Context, backend Backend, spec Spec) (io.ReadWriteCloser, error) {
	if caller, ok := backend.(Caller); ok {
		if conn, err := caller.Call(ctx, spec); conn != nil || err != nil {
			return conn, err
		}
	}
	return backend.Dial(ctx, spec.Container)
}

// acceptGuest returns nil unless the guest dials in time. Anyone in the box can connect, so a caller that
// stays silent must not keep the guest out.
func acceptGuest(ctx context.Context, listener *net.UnixListener, token string) *wire.Link {
	deadline := time.Now().Add(socketPatience)
	_ = listener.SetDeadline(deadline)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(time.Second))
	defer cancel()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return nil
		}
		if link, err := greet(ctx, conn, token); err == nil {
			return link
		}
	}
}

func greet(ctx context.Context, conn io.ReadWriteCloser, token string) (*wire.Link, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, greetTimeout, errors.New("it says nothing"))
	defer cancel()
	return wire.Accept(ctx, conn, token)
}

// attach gives a link to a box's users, during its turn, and watches it.
func (m *Manager) attach(e *entry, record store.Box, g guest) {
	e.mu.Lock()
	e.link, e.record, e.account = g.link, record, g.account
	e.mu.Unlock()
	m.acquire(e.ref)
	watch := func() {
		defer m.release(e)
		since := time.Now()
		select {
		case <-g.link.Done():
		case <-m.ctx.Done():
		}
		g.link.Close()
		// A guest that drops each link at once must not keep the gateway and the engine busy.
		select {
		case <-time.After(max(time.Second-time.Since(since), 100*time.Millisecond)):
			m.recover(e.ref, g.link)
		case <-m.ctx.Done():
		}
	}
	if !m.background(watch) {
		g.link.Close()
		m.release(e)
	}
}

// recover brings a box's record and link in line with its backend. It does nothing if the box's link is not
// lost, which is then another's doing: a stop, a removal or a new link.
func (m *Manager) recover(ref Ref, lost *wire.Link) {
	err := m.withBox(m.ctx, ref, func(ctx context.Context, e *entry, record store.Box) error {
		if e.link != lost {
			return nil
		}
		e.detach()
		return m.resync(ctx, e, record)
	})
	if err != nil && !errors.Is(err, ErrNotFound) && m.ctx.Err() == nil {
		m.config.Log.Warn("cannot reach a box", "owner", ref.Owner, "thread", ref.Thread, "error", err)
	}
}

// refresh makes sure, during a turn, that a box that runs is linked, and returns its record as it then is.
func (m *Manager) refresh(ctx context.Context, e *entry, record store.Box) (store.Box, error) {
	if !record.Running || e.liveLink(record.ID) != nil {
		return record, nil
	}
	e.detach().close()
	if err := m.resync(ctx, e, record); err != nil {
		return record, err
	}
	return m.load(ctx, e.ref)
}

func (m *Manager) resync(ctx context.Context, e *entry, record store.Box) error {
	backend, err := m.backend(record.Backend)
	if err != nil {
		return err
	}
	spec, refusal := m.startSpec(record)
	if refusal != nil {
		// A box must not keep a folder whose grant is gone.
		m.config.Log.Warn("stopping a box whose bind is refused", "box", record.ID, "error", refusal)
		if err := backend.Stop(ctx, record.Container); err != nil {
			return err
		}
	}
	status, err := m.inspect(ctx, backend, record)
	if errors.Is(err, ErrElsewhere) {
		return err
	} else if err != nil {
		return m.doubt(record, err)
	}
	var linkErr error
	if status.Running {
		var g guest
		g, linkErr = e.reconnect(ctx, func(ctx context.Context) (guest, error) { return connect(ctx, backend, spec, false) })
		if linkErr == nil {
			m.attach(e, record, g)
		} else if status, err = backend.Inspect(ctx, spec); err != nil { // it may have been on its way down
			return m.doubt(record, err)
		}
	}
	if status.Running == record.Running {
		return linkErr
	}
	record.Notice, record.Running = harm(record, status), status.Running
	if !status.Running {
		m.config.Log.Warn("box stopped unexpectedly", "owner", record.Owner, "thread", record.Thread, "box", record.ID)
	}
	return m.config.Store.PutBox(ctx, record)
}
