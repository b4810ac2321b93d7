// Package tasks runs work on boxes apart from whoever asked for it, so that a client that gives up and tries again
// finds its image pull further along.
package tasks

import (
	"context"
	"errors"
	"sync"
	"time"

	"devgate/internal/await"
)

// ErrClosed is why work is refused or called off once its group is closed.
var ErrClosed = errors.New("the gateway is shutting down; try again shortly")

// Group is a set of goroutines that end together. It is safe for concurrent use.
type Group struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	// mu keeps a task from starting while the group closes.
	mu sync.Mutex
}

// NewGroup returns a group, which the caller must close.
func NewGroup() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	return g
}

// Context ends at Close.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs task on a goroutine that Close waits for. It returns false if the group is closed.
func (g *Group) Go(task func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Go(task)
	return true
}

// Pause returns false if the group closes first.
func (g *Group) Pause(length time.Duration) bool { return await.Sleep(g.ctx, length) == nil }

// Close calls off the tasks, and waits for them.
func (g *Group) Close() {
	g.mu.Lock()
	g.cancel(ErrClosed)
	g.mu.Unlock()
	g.running.Wait()
}
