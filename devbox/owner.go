package devbox

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

// ownerPatience is how long an owner's logins and runs have to end, once they have been told to.
const ownerPatience = 30 * time.Second

var errMoved = failure(ErrStopped, "the box stopped, because of `owner rename`")

// refsOf returns, in order, the threads for which an owner has a box or is getting one.
func (m *Manager) refsOf(ctx context.Context, owner string) ([]Ref, error) {
	m.mu.Lock()
	refs := slices.DeleteFunc(slices.Collect(maps.Keys(m.entries)), func(ref Ref) bool { return ref.Owner != owner })
	m.mu.Unlock()
	records, err := m.config.Store.Boxes(ctx, owner, Filter{})
	for _, record := range records {
		refs = append(refs, Ref{owner, record.Thread})
	}
	slices.SortFunc(refs, func(a, b Ref) int { return strings.Compare(a.Thread, b.Thread) })
	return slices.Compact(refs), err
}

// awaitIdle waits until nobody uses an owner's boxes, so that no run records its end too late.
func (m *Manager) awaitIdle(ctx context.Context, owner string) error {
	isUsed := func(e *entry) bool { return e.ref.Owner == owner && e.useCount() > 0 }
	for deadline := time.Now().Add(ownerPatience); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		m.mu.Lock()
		entries := slices.Collect(maps.Values(m.entries))
		m.mu.Unlock()
		i := slices.IndexFunc(entries, isUsed)
		if i < 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return failure(ErrBusy, "the box of thread %s is still in use, by an admin's login; end that and try again", entries[i].ref.Thread)
		}
	}
	return context.Cause(ctx)
}

// MoveOwner stops an owner's boxes, and calls move, which gives their records to another, while nobody can start
// them. A running box would keep the binds and secrets of the old name. The caller has told their users to end.
func (m *Manager) MoveOwner(ctx context.Context, owner string, progress io.Writer, move func() error) error {
	// The caller keeps the owner's users out until this returns, so it waits for the outcome.
	return m.reporting(context.WithoutCancel(ctx), progress, func(progress io.Writer) error { return m.moveOwner(ctx, owner, progress, move) })
}

func (m *Manager) moveOwner(ctx context.Context, owner string, progress io.Writer, move func() error) error {
	if err := m.awaitIdle(ctx, owner); err != nil {
		return err
	}
	refs, err := m.refsOf(ctx, owner)
	if err != nil {
		return err
	}
	var stopFrom func(i int) error
	stopFrom = func(i int) error {
		if i == len(refs) {
			for name := range m.config.Backends { // the boxes' tags have the old name
				defer m.doubted.Store(name, true)
			}
			return move()
		}
		// A fork holds one turn and waits for another too, so this wait must end.
		wait, cancel := context.WithTimeoutCause(ctx, ownerPatience, failure(ErrBusy, "the box of thread %s is busy; try again shortly", refs[i].Thread))
		defer cancel()
		return m.inTurn(wait, refs[i], func(ctx context.Context, e *entry) error {
			record, err := m.load(ctx, e.ref)
			if err == nil && record.Running {
				err = m.stop(ctx, e, record, m.detachForHooks(ctx, e, record), errMoved, progress)
			}
			if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			return stopFrom(i + 1)
		})
	}
	return stopFrom(0)
}

// RemoveOwner deletes all of an owner's boxes by force. The caller has told their users to end.
func (m *Manager) RemoveOwner(ctx context.Context, owner string, progress io.Writer) error {
	if err := m.awaitIdle(ctx, owner); err != nil && !errors.Is(err, ErrBusy) {
		return err
	}
	refs, err := m.refsOf(ctx, owner)
	for _, ref := range refs {
		if err := m.Remove(ctx, ref, true, progress); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return err
}
