package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"devgate/devbox"
)

const (
	// handoverPatience is the least that a run waits for its conversation. A client that is interrupted and tries
	// again can arrive before the news that it has left.
	handoverPatience = 2 * time.Second
	maxQueued        = 100
)

// claim makes run the one run of its conversation, after those that came before it. The caller must release it,
// also after an error.
func (r *Runner) claim(run *Run) error {
	if err := r.enqueuePatiently(run); err != nil {
		return err
	}
	patience := time.NewTimer(handoverPatience)
	defer patience.Stop()
	for remaining := run.request.Wait - handoverPatience; ; remaining = 0 {
		select {
		case <-run.admitted:
			return nil
		case <-run.ctx.Done():
			return context.Cause(run.ctx)
		case <-patience.C:
		}
		switch ahead := r.ahead(run); {
		case len(ahead) == 0 || len(ahead) == 1 && ahead[0].ctx.Err() != nil:
			// It is ending its commands, which takes a bounded time.
			patience.Reset(max(remaining, handoverPatience))
		case remaining > 0:
			fmt.Fprintf(run.request.Progress, "devgate: waiting for run %s to end\n", ahead[0].id)
			patience.Reset(remaining)
		default:
			return errorf(CodeBusy, "run %s is still going in thread %s; queue behind it with --wait, add to it with `runs steer`, "+
				"or use another --conversation or thread", ahead[0].id, run.conversation.Thread)
		}
	}
}

func (r *Runner) enqueue(run *Run) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	queue := r.queues[run.conversation]
	switch {
	case r.ctx.Err() != nil:
		return errShutdown
	case len(queue) > maxQueued:
		return errorf(CodeBusy, "%d runs wait for run %s already; try again later, or use another --conversation or thread",
			maxQueued, queue[0].id)
	case len(queue) == 0:
		if err := r.checkRuns(run.conversation.Owner); err != nil && !run.recovered {
			return err
		}
		close(run.admitted)
	}
	r.queues[run.conversation] = append(queue, run)
	r.tasks.Add(1)
	return nil
}

func (r *Runner) ahead(run *Run) []*Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	queue := r.queues[run.conversation]
	return slices.Clone(queue[:slices.Index(queue, run)])
}

func (r *Runner) dequeue(run *Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	queue := r.queues[run.conversation]
	i := slices.Index(queue, run)
	if i < 0 {
		return
	}
	queue = slices.Delete(queue, i, i+1)
	if r.queues[run.conversation] = queue; len(queue) == 0 {
		delete(r.queues, run.conversation)
	} else if i == 0 {
		close(queue[0].admitted)
	}
	r.tasks.Done()
}

// active returns the ids of the runs that are going in a box.
func (r *Runner) active(ref devbox.Ref) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ids []string
	for conversation, queue := range r.queues {
		if conversation.Ref == ref {
			ids = append(ids, queue[0].id)
		}
	}
	slices.Sort(ids)
	return ids
}

// CancelIf stops the runs, going or waiting, for which unwanted returns true. It gets a run's box and its Request.Key.
func (r *Runner) CancelIf(reason string, unwanted func(ref devbox.Ref, key string) bool) {
	r.mu.Lock()
	runs := slices.Concat(slices.Collect(maps.Values(r.queues))...)
	r.mu.Unlock()
	for _, run := range runs {
		if run.ctx.Err() == nil && unwanted(run.conversation.Ref, run.request.Key) {
			run.Cancel(reason)
		}
	}
}

// live returns a run if it is going.
func (r *Runner) live(info Info) *Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	if queue := r.queues[conversationRef{info.Ref, info.Conversation}]; len(queue) > 0 && queue[0].id == info.ID {
		select {
		case <-queue[0].begun:
			return queue[0]
		default:
		}
	}
	return nil
}
