package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"devgate/agent/internal/ending"
	"devgate/devbox"
	"devgate/internal/store"
)

// CleanUpTimeout bounds how long a box may take to end a run's commands. What is left is ended by the next run.
const CleanUpTimeout = 10 * time.Second

// maxOpenJobs bounds the commands that the agent may have running in one box.
const maxOpenJobs = 64

// OpenJobs returns the jobs of the box that may still run, oldest first.
func (w *Workspace) OpenJobs(ctx context.Context) ([]store.Job, error) {
	jobs, err := w.store.OpenJobs(ctx, w.Box.Info().ID)
	return jobs, ending.StoreFailure(err)
}

// StartJob records a job and then starts it, and fills in what identifies it. That record is the one write that must
// be on disk for a command never to run twice. The caller must call read, once, which gives what ReadJob would.
func (w *Workspace) StartJob(ctx context.Context, job *store.Job, command devbox.Command, wait time.Duration, limit int) (read JobReader, err error) {
	job.ID, job.Box, job.Run, job.Conversation, job.User = store.NewID(), w.Box.Info().ID, w.Run, w.Conversation, w.Box.User()
	// Taken first, so that the job's record puts their results on disk too.
	forget := w.Ended.take()
	// Calls that run side by side can take the room that was made.
	for job.Number = 0; job.Number == 0; {
		if err := w.makeRoom(ctx); err != nil {
			return nil, err
		}
		if job.Number, err = w.store.AddJob(ctx, *job, maxOpenJobs); err != nil {
			return nil, ending.StoreFailure(err)
		}
	}
	// A cancel waits for the guest's answer, or the kill could overtake the start.
	starting, cancel := context.WithCancel(w.Box.Context())
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(CleanUpTimeout, cancel) })()
	var first func(context.Context) (devbox.JobOutput, error)
	err = w.Once(ctx, func() (err error) {
		first, err = w.Box.RunJob(starting, command, devbox.JobRead{ID: job.ID, Wait: wait, Max: limit}, forget)
		return err
	})
	switch {
	case errors.Is(err, devbox.ErrLinkLost):
		// A guest that has restarted would run it a second time. Reading the job tells whether it started.
		return w.Reader(ctx, *job, wait, limit), nil
	case ending.IsFatal(err):
		return nil, err
	case err != nil:
		return nil, errors.Join(err, w.CloseJob(ctx, *job))
	}
	return func() (devbox.JobOutput, error) {
		deadline := time.Now().Add(wait)
		out, err := first(ctx)
		if err = explain(ctx, err); errors.Is(err, devbox.ErrLinkLost) {
			return w.ReadJob(ctx, *job, time.Until(deadline), limit)
		}
		return out, err
	}, nil
}

// JobReader waits for a job's output.
type JobReader func() (devbox.JobOutput, error)

// Reader puts off a ReadJob.
func (w *Workspace) Reader(ctx context.Context, job store.Job, wait time.Duration, limit int) JobReader {
	return func() (devbox.JobOutput, error) { return w.ReadJob(ctx, job, wait, limit) }
}

// JobOfCall returns the job that a call of the run has started. A job is recorded before it starts.
func (w *Workspace) JobOfCall(ctx context.Context, call string) (job store.Job, found bool, err error) {
	job, err = w.store.JobOfCall(ctx, w.Run, call)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return job, false, ending.StoreFailure(err)
	}
	return job, err == nil, nil
}

// makeRoom forgets jobs that have ended unwatched, once there are too many.
func (w *Workspace) makeRoom(ctx context.Context) error {
	jobs, err := w.OpenJobs(ctx)
	if err != nil || len(jobs) < maxOpenJobs {
		return err
	}
	for _, job := range jobs {
		out, err := w.ReadJob(ctx, job, 0, 2)
		if out.Exit != nil || errors.Is(err, fs.ErrNotExist) {
			return w.CloseJob(ctx, job)
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf(`%d commands are still running; end one, such as session %d, by giving write_stdin "\u0003"`,
		len(jobs), jobs[0].Number)
}

// ReadJob waits for a job to end, for at most wait, and returns at most limit bytes of the output not yet seen.
func (w *Workspace) ReadJob(ctx context.Context, job store.Job, wait time.Duration, limit int) (devbox.JobOutput, error) {
	deadline := time.Now().Add(wait)
	return fetch(ctx, w, func() (devbox.JobOutput, error) {
		return w.Box.ReadJob(ctx, devbox.JobRead{ID: job.ID, From: job.Seen, Wait: max(time.Until(deadline), 0), Max: limit})
	})
}

// KillJob ends a job with all that it started. One that the box does not know is no error.
func (w *Workspace) KillJob(ctx context.Context, job store.Job) error {
	err := w.retry(ctx, func() error { return w.Box.KillJob(ctx, job.ID) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// CloseJob has the guest forget a job, and records that it is over.
func (w *Workspace) CloseJob(ctx context.Context, job store.Job) error {
	if err := w.retry(ctx, func() error { return w.Box.ForgetJob(ctx, job.ID) }); err != nil {
		return err
	}
	return ending.StoreFailure(w.store.CloseJob(ctx, job.ID))
}

// EndedJobs are those that the guest is to forget when it starts the next. Should it never be told, it forgets them
// when it needs the room.
type EndedJobs struct {
	mu  sync.Mutex
	ids []string
}

func (e *EndedJobs) take() (ids []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	ids, e.ids = e.ids, nil
	return ids
}

// ForgetLater has the guest forget a job with the next start, or at ForgetEnded.
func (w *Workspace) ForgetLater(id string) {
	w.Ended.mu.Lock()
	defer w.Ended.mu.Unlock()
	w.Ended.ids = append(w.Ended.ids, id)
}

// ForgetEnded forgets the jobs for which no next start will come.
func (w *Workspace) ForgetEnded(ctx context.Context) { w.ForgetJobs(ctx, w.Ended.take()...) }

// ForgetJobs frees what the guest keeps of jobs. Should that fail, the guest does it when it needs the room.
func (w *Workspace) ForgetJobs(ctx context.Context, ids ...string) {
	for _, id := range ids {
		_ = w.Once(ctx, func() error { return w.Box.ForgetJob(ctx, id) })
	}
}

// EndStrays kills the open jobs of runs that did not complete.
func (w *Workspace) EndStrays(ctx context.Context) error {
	return w.EndJobs(ctx, func(job store.Job) bool { return job.Stray })
}

// EndRun kills a run's open jobs, and the processes that its others left behind.
func (w *Workspace) EndRun(ctx context.Context, run string) error {
	if err := w.EndJobs(ctx, func(job store.Job) bool { return job.Run == run }); err != nil {
		return err
	}
	const remembered = 4096 // by the guest
	jobs, err := w.store.ClosedJobs(ctx, run, remembered)
	for _, job := range jobs {
		if err := w.KillJob(ctx, job); errors.Is(err, ending.ErrStopped) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return err
}

// EndJobs kills the chosen ones of the box's open jobs, each with every process that it started.
func (w *Workspace) EndJobs(ctx context.Context, chosen func(store.Job) bool) error {
	jobs, err := w.OpenJobs(ctx)
	jobs = slices.DeleteFunc(jobs, func(job store.Job) bool { return !chosen(job) })
	if len(jobs) == 0 || errors.Is(w.CheckRunning(ctx), ending.ErrStopped) {
		return err
	}
	// All are killed first, so that a store that fails leaves none running.
	for _, step := range []func(context.Context, store.Job) error{w.KillJob, w.CloseJob} {
		for _, job := range jobs {
			if err := step(ctx, job); err != nil {
				return err
			}
		}
	}
	return nil
}
