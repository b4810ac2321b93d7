package devbox

import (
	"context"
	"errors"
	"time"

	"devgate/internal/await"
)

// hurriedPatience is how long a running box's guest has to answer, if someone waits to stop or remove that box.
const hurriedPatience = 10 * time.Second

var errHurried = errors.New("the box does not answer, and is being stopped; connect again to go on")

// hurry keeps a silent guest from holding up its own end, until the function that it returns is called.
func (r *registry) hurry(ref Ref) func() {
	e := r.acquire(ref)
	e.hurried.Add(1)
	return func() {
		e.hurried.Add(-1)
		r.release(e)
	}
}

// reconnect links to the guest of a container that runs. It gives up early if the box is hurried.
func (e *entry) reconnect(ctx context.Context, link func(context.Context) (guest, error)) (guest, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for wait := hurriedPatience; await.Sleep(ctx, wait) == nil; wait = 100 * time.Millisecond {
			if e.hurried.Load() > 0 {
				cancel(errHurried)
			}
		}
	}()
	g, err := link(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return g, err
}
