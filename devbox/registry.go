package devbox

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"

	"devgate/devbox/internal/tasks"
	"devgate/internal/store"
)

// registry has the lock of each box, and its state in memory. All that changes a box does so in its turn.
type registry struct {
	common
	// mu is never held while waiting.
	mu      sync.Mutex
	entries map[Ref]*entry
}

func (r *registry) acquire(ref Ref) *entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[ref]
	if e == nil {
		e = &entry{ref: ref, turn: make(chan struct{}, 1), uses: map[*use]struct{}{}}
		r.entries[ref] = e
	}
	e.holds++
	return e
}

func (r *registry) release(e *entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.holds--; e.holds == 0 {
		delete(r.entries, e.ref)
	}
}

var errDiskFull = errors.New("the gateway's disk is full; make room with `box rm` or `snapshot rm`, or tell its operator")

// inTurn runs change while it holds the lock of ref's box. ctx covers the wait for the lock: a change that has
// begun goes on until it is done, the box is removed by force, or the manager closes.
func (r *registry) inTurn(ctx context.Context, ref Ref, change func(context.Context, *entry) error) error {
	e := r.acquire(ref)
	defer r.release(e)
	select {
	case e.turn <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { <-e.turn }()
	if r.tasks.Context().Err() != nil {
		return tasks.ErrClosed
	}
	work, abort := context.WithCancelCause(r.tasks.Context())
	defer abort(nil)
	e.mu.Lock()
	e.abort = abort
	e.mu.Unlock()
	err := change(work, e)
	if store.LacksRoom(err) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		r.log.Error("the disk is full", "error", err)
		return errDiskFull
	}
	if err != nil && work.Err() != nil {
		return context.Cause(work)
	}
	return err
}

// withBox is inTurn for a box that must exist.
func (r *registry) withBox(ctx context.Context, ref Ref, change func(context.Context, *entry, store.Box) error) error {
	return r.inTurn(ctx, ref, func(ctx context.Context, e *entry) error {
		record, err := r.load(r.tasks.Context(), ref) // not ctx, which a second forced removal may end
		if err != nil {
			return err
		}
		return change(ctx, e, record)
	})
}

// changeBox is withBox for work that reports its progress.
func (r *registry) changeBox(ctx context.Context, ref Ref, progress io.Writer,
	change func(context.Context, *entry, store.Box, io.Writer) error,
) error {
	return r.tasks.Await(ctx, progress, func(progress io.Writer) error {
		return r.withBox(ctx, ref, func(ctx context.Context, e *entry, record store.Box) error {
			return change(ctx, e, record, progress)
		})
	})
}

func (r *registry) load(ctx context.Context, ref Ref) (store.Box, error) {
	record, err := r.store.Box(ctx, ref.Owner, ref.Thread)
	if errors.Is(err, store.ErrNotFound) {
		err = noBox(ref)
	}
	return record, err
}

// held returns the entries that someone holds, which include those of all linked boxes.
func (r *registry) held() []*entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.entries))
}

// refsOf returns, in order, the threads for which an owner is getting a box, or has one that matches.
func (r *registry) refsOf(ctx context.Context, owner string, match func(store.Box) bool) (refs []Ref, err error) {
	for _, e := range r.held() {
		if e.ref.Owner == owner {
			refs = append(refs, e.ref)
		}
	}
	records, err := r.store.Boxes(ctx, owner, Filter{})
	for _, record := range records {
		if match(record) {
			refs = append(refs, refOf(record))
		}
	}
	slices.SortFunc(refs, func(a, b Ref) int { return strings.Compare(a.Thread, b.Thread) })
	return slices.Compact(refs), err
}

func anyBox(store.Box) bool { return true }
