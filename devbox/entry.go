package devbox

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"devgate/internal/link/wire"
	"devgate/internal/store"
)

// entry is the state in memory of one owner and thread, kept while anyone holds it.
// Locks are taken in the order turn, mu, Manager.mu.
type entry struct {
	ref Ref
	// holds is guarded by Manager.mu.
	holds int
	// turn is the box's one lock, held across whatever changes its record or its container.
	turn chan struct{}
	// hurried counts those who wait to stop or remove the box.
	hurried atomic.Int32
	// watched is when the box was last asked about its work. Only the sweep uses it.
	watched time.Time

	mu      sync.Mutex
	attempt *attempt
	// abort, during a turn, ends that turn's work.
	abort context.CancelCauseFunc
	uses  map[*use]struct{}
	// link is nil or the link to the guest; record and account belong to it. They change only during a turn.
	link    *wire.Link
	record  store.Box
	account wire.Account
}

func (m *Manager) acquire(ref Ref) *entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[ref]
	if e == nil {
		e = &entry{ref: ref, turn: make(chan struct{}, 1), uses: map[*use]struct{}{}}
		m.entries[ref] = e
	}
	e.holds++
	return e
}

func (m *Manager) release(e *entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.holds--; e.holds == 0 {
		delete(m.entries, e.ref)
	}
}

var errDiskFull = errors.New("the gateway's disk is full; make room with `box rm` or `snapshot rm`, or tell its operator")

// inTurn runs change while it holds the lock of ref's box. ctx covers the wait for the lock: a change that has
// begun goes on until it is done, the box is removed by force, or the manager closes.
func (m *Manager) inTurn(ctx context.Context, ref Ref, change func(context.Context, *entry) error) error {
	e := m.acquire(ref)
	defer m.release(e)
	select {
	case e.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-e.turn }()
	if m.ctx.Err() != nil {
		return errClosed
	}
	work, abort := context.WithCancelCause(m.ctx)
	defer abort(nil)
	e.mu.Lock()
	e.abort = abort
	e.mu.Unlock()
	err := change(work, e)
	if store.LacksRoom(err) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		m.config.Log.Error("the disk is full", "error", err)
		return errDiskFull
	}
	if err != nil && work.Err() != nil {
		return context.Cause(work)
	}
	return err
}

// withBox is inTurn for a box that must exist.
func (m *Manager) withBox(ctx context.Context, ref Ref, change func(context.Context, *entry, store.Box) error) error {
	return m.inTurn(ctx, ref, func(ctx context.Context, e *entry) error {
		record, err := m.load(m.ctx, ref) // not ctx, which a second forced removal may end
		if err != nil {
			return err
		}
		return change(ctx, e, record)
	})
}

func (m *Manager) load(ctx context.Context, ref Ref) (store.Box, error) {
	record, err := m.config.Store.Box(ctx, ref.Owner, ref.Thread)
	if errors.Is(err, store.ErrNotFound) {
		err = noBox(ref)
	}
	return record, err
}

// liveLink returns the link to the box with this id, or nil.
func (e *entry) liveLink(id string) *wire.Link {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.link != nil && e.link.Alive() && e.record.ID == id {
		return e.link
	}
	return nil
}

// detach takes the link away from new users and from its watcher, and returns it for the caller to close.
func (e *entry) detach() guest {
	e.mu.Lock()
	defer e.mu.Unlock()
	g := guest{e.link, e.account}
	e.link = nil
	return g
}

// reattach takes back a detach, in the same turn.
func (e *entry) reattach(g guest) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.link = g.link
}

// detachUnused is detach, unless the box is in use or was used after since.
func (m *Manager) detachUnused(e *entry, record store.Box, since time.Time) (guest, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.uses) > 0 || m.lastUse(record).After(since) {
		return guest{}, false
	}
	g := guest{e.link, e.account}
	e.link = nil
	return g, true
}

// interrupt tells the box's open uses why their processes are about to end. nil takes that back.
func (e *entry) interrupt(why error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for u := range e.uses {
		if u.interrupted = why; errors.Is(why, ErrStopped) {
			u.stopping.Do(func() { close(u.stopped) })
		}
	}
}

func (e *entry) useCount() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.uses)
}

// changeBox is withBox for work that reports its progress.
func (m *Manager) changeBox(ctx context.Context, ref Ref, progress io.Writer,
	change func(context.Context, *entry, store.Box, io.Writer) error,
) error {
	return m.reporting(ctx, progress, func(progress io.Writer) error {
		return m.withBox(ctx, ref, func(ctx context.Context, e *entry, record store.Box) error {
			return change(ctx, e, record, progress)
		})
	})
}
