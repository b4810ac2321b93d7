package command

import (
	"cmp"
	"context"
	"fmt"

	"devgate/agent"
	"devgate/devbox/snapshot"
	"devgate/internal/store"
)

// runAlone is `run --rm`.
func (o *runOptions) runAlone(ctx context.Context, c *call) error {
	const roomForThread = 100
	c.ref.Thread = c.ref.Thread[:min(len(c.ref.Thread), roomForThread)] + ".rm-" + store.NewID()
	if err := c.Authorize("run", c.ref.Thread); err != nil {
		return &failure{status: statusFailed, code: "refused", err: err}
	}
	// Should the gateway die, the box stands in for the snapshot: nothing is lost, and nothing stays for ever.
	o.request.TTL = cmp.Or(o.request.TTL, c.Snapshots.TTL())
	run, err := o.start(ctx, c)
	outcome := o.follow(ctx, c, run, err)

	// The clean-up is owed also to a client that has gone.
	ctx = context.WithoutCancel(ctx)
	if run == nil {
		_ = c.Boxes.Remove(ctx, c.ref, true, nil) // there may be none
		return outcome
	}
	_, _ = run.Follow(ctx, func(agent.Event) error { return nil })
	err = c.Boxes.Stop(ctx, c.ref, c.Stderr)
	if err == nil {
		_, err = c.Snapshots.Create(ctx, c.ref, run.ID(), snapshot.Options{Expire: true, Notices: c.Stderr})
	}
	if err != nil {
		err = fmt.Errorf("the run's files are still in the box of thread %s, because they could not be saved: %w", c.ref.Thread, err)
	} else {
		if !o.quiet {
			c.notify("the run's files are in the snapshot %s", run.ID())
		}
		err = c.Boxes.Remove(ctx, c.ref, true, nil)
	}
	// run.finished stays the last line of --json, so this goes to stderr alone.
	if err != nil {
		c.notify("%v", err)
		return cmp.Or(outcome, error(statusError(statusFailed)))
	}
	return outcome
}
