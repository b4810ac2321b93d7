package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"devgate/devbox"
	"devgate/internal/store"
)

// Info describes a run.
type Info struct {
	ID           string
	Ref          devbox.Ref
	Conversation string
	// Task is the start of the task.
	Task, Agent, Model string
	// Dir is where the agent works.
	Dir      string
	Status   Status
	Detached bool
	// Updated is the time of its end, if it has ended.
	Started, Updated time.Time
	Turns            int
	Usage            Usage
	Cost             float64
	// Marked means that it came to its first call, before which its box notes its files.
	Marked bool

	// user is its run_as.
	user string
	// boxGone means that it had a box of its own, which has been removed.
	boxGone bool
	record  store.Run
	// start is set in place of record for a run that has none yet, and failure for one that did not start.
	start   *start
	failure *Error
	// notMeant is for checkMeant.
	notMeant error
}

func describe(record store.Run) Info {
	var s state
	_ = json.Unmarshal(record.State, &s) // a damaged run is still listed
	return Info{
		ID: record.ID, Ref: devbox.Ref{Owner: record.Owner, Thread: record.Thread}, Conversation: record.Conversation,
		Task: s.Task, Agent: s.Agent, Model: s.Model, Dir: s.Dir, user: s.User, Status: Status(record.Status), Detached: s.Detached,
		Started: record.Started, Updated: record.Updated, Turns: s.Turns, Usage: s.Usage, Cost: s.Cost,
		Marked: s.Marked, boxGone: record.Box == "", record: record,
	}
}

// List returns at most limit of an owner's runs, newest first, from after the run with the id after on. With a
// thread in ref, those are the thread's, and the ones that it ran in boxes of their own. With no owner, they are everyone's.
func (r *Runner) List(ctx context.Context, ref devbox.Ref, after string, limit int) ([]Info, error) {
	records, err := r.config.Store.Runs(ctx, store.RunQuery{
		Owner: ref.Owner, Thread: ref.Thread, ThreadPrefix: alonePrefix(ref.Thread), After: after, Limit: limit,
	})
	if err != nil {
		return nil, storeFailure(err)
	}
	infos := make([]Info, len(records))
	for i, record := range records {
		infos[i] = describe(record)
	}
	return infos, nil
}

// Find returns a run of ref's owner, in any thread. The id "last" stands for the one that was last asked for in
// ref's thread, also while that is starting, and if it could not start.
func (r *Runner) Find(ctx context.Context, ref devbox.Ref, id string) (Info, error) {
	if info, ok := r.starting(ref, id); ok {
		return info, nil
	}
	if id == "last" {
		return r.last(ctx, ref)
	}
	if info, err := r.unstarted(ctx, ref.Owner, id); err == nil && info.ID == id {
		return info, nil
	}
	return r.recorded(ctx, ref, id)
}

func (r *Runner) recorded(ctx context.Context, ref devbox.Ref, id string) (Info, error) {
	record, err := r.config.Store.Run(ctx, ref.Owner, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return Info{}, noRun(id)
	case err != nil:
		return Info{}, storeFailure(err)
	}
	return describe(record), nil
}

// noRun is the error for an id that none of the caller's runs has.
func noRun(id string) error {
	return errorf(CodeNotFound, "there is no run %.60q; `runs ls` lists them, and they go with their box", id)
}

// End returns the last event of a run that had ended when it was found.
func (r *Runner) End(ctx context.Context, info Info) (Event, error) {
	if info.failure != nil {
		return state{}.lastEvent(info.failure, ""), nil
	}
	j, err := openJournal(r.config.Store, info.record)
	if err != nil {
		return Event{}, storeFailure(err)
	}
	events, err := j.feed.page(ctx, j.state.Events-1, 1)
	switch {
	case err != nil:
		return Event{}, storeFailure(err)
	case len(events) == 0:
		return Event{}, noRun(info.ID)
	case events[0].Type != RunFinished:
		// The disk was full, say.
		return j.state.lastEvent(errorf(CodeInterrupted, "the run has stopped, and its end could not be recorded"), ""), nil
	}
	return events[0], nil
}

// Attach is Run.Follow from a run's very start, also for one that has ended.
func (r *Runner) Attach(ctx context.Context, info Info, show func(Event) error) (Event, error) {
	if info.Starting() {
		var failed bool
		err := info.start.await(ctx)
		if info.failure, failed = errors.AsType[*Error](err); err != nil && !failed {
			return Event{}, err
		}
	}
	if info.failure != nil {
		last := state{}.lastEvent(info.failure, "")
		return last, show(last)
	}
	if run := r.live(info); run != nil {
		return run.journal.feed.follow(ctx, 0, show)
	}
	info, err := r.recorded(ctx, info.Ref, info.ID) // it may just have ended
	if err != nil {
		return Event{}, err
	}
	last, err := r.End(ctx, info)
	if err != nil {
		return Event{}, err
	}
	j, _ := openJournal(r.config.Store, info.record) // End has read the same
	j.feed.close(last)
	return j.feed.follow(ctx, 0, show)
}

// Cancel stops a run, unless it has ended, and waits until its commands have.
func (r *Runner) Cancel(ctx context.Context, info Info, reason string) error {
	if info.Starting() {
		if info.start.run.Cancel(reason); info.start.await(ctx) != nil {
			return context.Cause(ctx)
		}
	}
	run := r.live(info)
	switch {
	case run == nil && info.Status == Waiting:
		return r.cancelWaiting(ctx, info, reason)
	case run == nil:
		return nil
	}
	run.Cancel(reason)
	_, err := run.journal.feed.follow(ctx, run.journal.feed.current().stored, func(Event) error { return nil })
	return err
}

// Steer is Run.Steer.
func (r *Runner) Steer(info Info, text string) error {
	if run := r.live(info); run != nil {
		return run.steer(text)
	}
	if info.Starting() {
		return notStartedYet(info.ID)
	}
	return hasEnded(info.ID)
}
