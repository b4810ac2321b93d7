package devbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"devgate/internal/link/wire"
)

// attempt is work on a box, such as one try at getting it ready, shared by all who wait for it. It keeps its
// progress lines, so that each waiter copies them at its own pace and a stalled client holds up no one.
type attempt struct {
	done chan struct{}
	err  error // set before done is closed

	mu      sync.Mutex
	lines   []byte
	skipped int // bytes dropped from the front of lines
	changed chan struct{}
}

func newAttempt() *attempt { return &attempt{done: make(chan struct{}), changed: make(chan struct{})} }

// reporting runs work in the background, and copies its progress. Work goes on if ctx ends.
func (m *Manager) reporting(ctx context.Context, progress io.Writer, work func(progress io.Writer) error) error {
	a := newAttempt()
	started := m.background(func() {
		defer close(a.done)
		a.err = work(a)
	})
	if !started {
		return errClosed
	}
	return a.follow(ctx, cmp.Or(progress, io.Discard))
}

const keptProgress = 256 << 10

func (a *attempt) Write(p []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lines = append(a.lines, p...)
	if extra := len(a.lines) - keptProgress; extra > 0 {
		a.lines, a.skipped = a.lines[extra:], a.skipped+extra
	}
	close(a.changed)
	a.changed = make(chan struct{})
	return len(p), nil
}

// follow copies progress to w until the attempt ends, and returns its error.
func (a *attempt) follow(ctx context.Context, w io.Writer) error {
	for seen, finished := 0, false; ; {
		a.mu.Lock()
		fresh, changed := a.lines[max(seen-a.skipped, 0):], a.changed
		seen = a.skipped + len(a.lines)
		a.mu.Unlock()
		if len(fresh) > 0 {
			_, _ = w.Write(fresh)
		}
		if finished {
			return a.err
		}
		select {
		case <-changed:
		case <-a.done:
			finished = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// ready waits for the attempt that is under way on e, or starts one. The caller holds e.
func (m *Manager) ready(ctx context.Context, e *entry, options Options) error {
	e.mu.Lock()
	a, joined := e.attempt, true
	if a == nil {
		a, joined = newAttempt(), false
		if !m.background(func() { m.runAttempt(e, a, options) }) {
			e.mu.Unlock()
			return errClosed
		}
		e.attempt = a
	}
	e.mu.Unlock()
	err := a.follow(ctx, options.Progress)
	if joined && (errors.Is(err, ErrNotFound) || errors.Is(err, ErrStopped)) {
		// That was about what the other caller asked for.
		return m.ready(ctx, e, options)
	}
	return err
}

func (m *Manager) runAttempt(e *entry, a *attempt, options Options) {
	a.err = m.inTurn(m.ctx, e.ref, func(ctx context.Context, e *entry) error {
		record, err := m.load(ctx, e.ref)
		switch {
		case errors.Is(err, ErrNotFound) && !options.Existing:
			return m.create(ctx, e, options, a)
		case err != nil:
			return err
		case options.relinking != nil && options.relinking.info.ID != record.ID:
			return noBox(e.ref)
		case options.relinking != nil && !record.Running && errors.Is(options.relinking.Interrupted(), ErrStopped):
			return options.relinking.Interrupted()
		case options.KeepStopped && !record.Running && record.Notice == "":
			return errStopped
		}
		return m.wake(ctx, e, record, a)
	})
	if a.err != nil && !errors.Is(a.err, ErrNotFound) && !errors.Is(a.err, ErrStopped) {
		m.config.Log.Warn("box did not start", "owner", e.ref.Owner, "thread", e.ref.Thread, "error", a.err)
	}
	e.mu.Lock()
	e.attempt = nil
	e.mu.Unlock()
	close(a.done)
}

// relink gives an open use a new link.
func (m *Manager) relink(ctx context.Context, b *Box) (*wire.Link, error) {
	err := m.ready(ctx, b.entry, Options{Existing: true, Progress: io.Discard, relinking: b})
	if errors.Is(err, ErrNotFound) {
		return nil, ErrRemoved
	}
	if err != nil {
		return nil, err
	}
	if link := b.entry.liveLink(b.info.ID); link != nil {
		return link, nil
	}
	return nil, ErrLinkLost
}
