package tasks

import (
	"cmp"
	"context"
	"io"
	"sync"
)

// Attempt is work on a box, such as one try at getting it ready, shared by all who wait for it. It keeps its
// progress lines, so that each waiter copies them at its own pace and a stalled client holds up no one.
type Attempt struct {
	done chan struct{}
	err  error // set before done is closed

	mu      sync.Mutex
	lines   []byte
	skipped int // bytes dropped from the front of lines
	changed chan struct{}
}

// Try starts work as a task.
func (g *Group) Try(work func(progress io.Writer) error) (*Attempt, error) {
	a := &Attempt{done: make(chan struct{}), changed: make(chan struct{})}
	started := g.Go(func() {
		defer close(a.done)
		a.err = work(a)
	})
	if !started {
		return nil, ErrClosed
	}
	return a, nil
}

// Await runs work as a task, and copies its progress, unless that is nil. Work goes on if ctx ends.
func (g *Group) Await(ctx context.Context, progress io.Writer, work func(progress io.Writer) error) error {
	a, err := g.Try(work)
	if err != nil {
		return err
	}
	return a.Follow(ctx, cmp.Or(progress, io.Discard))
}

const keptProgress = 256 << 10

func (a *Attempt) Write(p []byte) (int, error) {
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

// Follow copies progress to w until the attempt ends, and returns its error.
func (a *Attempt) Follow(ctx context.Context, w io.Writer) error {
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
