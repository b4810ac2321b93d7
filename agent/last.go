package agent

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"devgate/devbox"
	"devgate/internal/store"
)

// start is a run between Runner.Start and its first record: it waits for its turn, or for its box.
type start struct {
	run  *Run
	info Info
	// over is closed once the run is recorded, or else err is set.
	over chan struct{}
	err  error
}

// announce has Find know a run until the function that it returns is told how the start went.
func (r *Runner) announce(run *Run) func(error) {
	q := run.request
	s := &start{run: run, over: make(chan struct{}), info: Info{
		ID: run.id, Ref: q.Ref, Conversation: run.conversation.name, Task: clip(q.Task, 200), Agent: q.Agent, Model: q.Model, Dir: q.Dir,
		Status: Running, Detached: q.Detached, Started: time.Now(),
	}}
	s.info.start = s
	r.mu.Lock()
	defer r.mu.Unlock()
	r.starts = append(r.starts, s)
	return func(err error) {
		if s.err = err; err != nil {
			asked := q.Ref
			if q.Alone {
				asked.Thread = strings.TrimSuffix(asked.Thread, alonePrefix("")+run.id)
			}
			r.NoteFailedStart(context.Background(), asked, err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.starts = slices.DeleteFunc(r.starts, func(other *start) bool { return other == s })
		close(s.over)
	}
}

// starting returns the newest run that id stands for, of those that have no record yet.
func (r *Runner) starting(ref devbox.Ref, id string) (Info, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range slices.Backward(r.starts) {
		its := s.info.Ref
		inThread := its.Thread == ref.Thread || strings.HasPrefix(its.Thread, alonePrefix(ref.Thread))
		if its.Owner == ref.Owner && (id == s.info.ID || id == "last" && inThread) {
			return s.info, true
		}
	}
	return Info{}, false
}

// await returns nil once the run is recorded.
func (s *start) await(ctx context.Context) error {
	select {
	case <-s.over:
		return s.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Starting tells whether the run had no record yet when it was found. Should it fail to start, it never has one.
func (i Info) Starting() bool { return i.start != nil }

func notStartedYet(id string) error {
	return errorf(CodeBusy, "run %s has not started yet: it waits for its turn or its box; try again, or name another of those that `runs ls` lists", id)
}

// NoteFailedStart keeps "last" from standing for the run before one that was asked for in ref's thread, and did not
// start because of cause. Start does that for its own errors.
func (r *Runner) NoteFailedStart(ctx context.Context, ref devbox.Ref, cause error) {
	ctx = context.WithoutCancel(ctx)
	failure := Error{Code: CodeFailed, Message: clip(cause.Error(), 300)}
	if known, ok := errors.AsType[*Error](cause); ok {
		failure.Code = known.Code
	}
	data, _ := json.Marshal(failure) // strings always encode
	before, err := r.List(ctx, ref, "", 1)
	if len(before) > 0 {
		err = r.config.Store.RecordFailedStart(ctx, before[0].ID, data)
	}
	if err != nil {
		r.config.Log.Warn("cannot record that a run did not start", "owner", ref.Owner, "thread", ref.Thread, "error", err)
	}
}

// last returns the newest recorded run of a thread, unless one that was asked for since did not start.
func (r *Runner) last(ctx context.Context, ref devbox.Ref) (Info, error) {
	infos, err := r.List(ctx, ref, "", 1)
	switch {
	case err != nil:
		return Info{}, err
	case len(infos) == 0:
		return Info{}, errorf(CodeNotFound, "thread %s has no runs; `runs ls` lists those of all threads", ref.Thread)
	}
	info := infos[0]
	var failure Error
	data, err := r.config.Store.FailedStart(ctx, info.ID)
	if err == nil {
		err = json.Unmarshal(data, &failure)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return info, nil
	case err != nil:
		return Info{}, storeFailure(err)
	}
	info.notMeant = errorf(CodeNotFound, "the last run of thread %s did not start, and changed nothing (%s); to mean the run before it, give its id, %s",
		ref.Thread, failure.Message, info.ID)
	// Whoever is turned away goes on to follow, answer or cancel the run that is in the way.
	if failure.Code == CodeBusy || info.Status == Running || info.Status == Waiting {
		return info, nil
	}
	return Info{}, info.notMeant
}

// checkMeant fails for a run that was found as "last" although a later one was asked for. Its changes are not that one's.
func (i Info) checkMeant() error { return i.notMeant }
