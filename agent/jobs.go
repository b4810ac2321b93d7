package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"devgate/devbox"
	"devgate/internal/store"
)

// maxOpenJobs bounds the commands that the agent may have running in one box.
const maxOpenJobs = 64

func (w *workspace) openJobs(ctx context.Context) ([]store.Job, error) {
	jobs, err := w.store.OpenJobs(ctx, w.box.Info().ID)
	if err != nil {
		return nil, storeFailure(err)
	}
	return jobs, nil
}

// startJob records a job and then starts it, and fills in what identifies it. That record is the one write that must
// be on disk for a command never to run twice. The caller must call read, once, which gives what readJob would.
func (w *workspace) startJob(ctx context.Context, job *store.Job, command devbox.Command, wait time.Duration, limit int) (read jobReader, err error) {
	job.ID, job.Box, job.Run, job.Conversation, job.User = store.NewID(), w.box.Info().ID, w.run, w.conversation, w.box.User()
	// Taken first, so that the job's record puts their results on disk too.
	forget := w.ended.take()
	// Calls that run side by side can take the room that was made.
	for job.Number = 0; job.Number == 0; {
		if err := w.makeRoom(ctx); err != nil {
			return nil, err
		}
		if job.Number, err = w.store.AddJob(ctx, *job, maxOpenJobs); err != nil {
			return nil, storeFailure(err)
		}
	}
	// A cancel waits for the guest's answer, or the kill could overtake the start.
	starting, cancel := context.WithCancel(w.box.Context())
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanUpTimeout, cancel) })()
	var first func(context.Context) (devbox.JobOutput, error)
	err = w.once(ctx, func() (err error) {
		first, err = w.box.RunJob(starting, command, devbox.JobRead{ID: job.ID, Wait: wait, Max: limit}, forget)
		return err
	})
	switch {
	case errors.Is(err, devbox.ErrLinkLost):
		// A guest that has restarted would run it a second time. Reading the job tells whether it started.
		return w.reader(ctx, *job, wait, limit), nil
	case isFatal(err):
		return nil, err
	case err != nil:
		return nil, errors.Join(err, w.closeJob(ctx, *job))
	}
	return func() (devbox.JobOutput, error) {
		deadline := time.Now().Add(wait)
		out, err := first(ctx)
		if err = explain(ctx, err); errors.Is(err, devbox.ErrLinkLost) {
			return w.readJob(ctx, *job, time.Until(deadline), limit)
		}
		return out, err
	}, nil
}

// jobReader waits for a job's output.
type jobReader func() (devbox.JobOutput, error)

// reader puts off a readJob.
func (w *workspace) reader(ctx context.Context, job store.Job, wait time.Duration, limit int) jobReader {
	return func() (devbox.JobOutput, error) { return w.readJob(ctx, job, wait, limit) }
}

// jobOfCall returns the job that a call of the run has started. A job is recorded before it starts.
func (w *workspace) jobOfCall(ctx context.Context, call string) (job store.Job, found bool, err error) {
	job, err = w.store.JobOfCall(ctx, w.run, call)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return job, false, storeFailure(err)
	}
	return job, err == nil, nil
}

// makeRoom forgets jobs that have ended unwatched, once there are too many.
func (w *workspace) makeRoom(ctx context.Context) error {
	jobs, err := w.openJobs(ctx)
	if err != nil || len(jobs) < maxOpenJobs {
		return err
	}
	for _, job := range jobs {
		out, err := w.readJob(ctx, job, 0, 2)
		if out.Exit != nil || errors.Is(err, fs.ErrNotExist) {
			return w.closeJob(ctx, job)
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf(`%d commands are still running; end one, such as session %d, by giving write_stdin "\u0003"`,
		len(jobs), jobs[0].Number)
}

// readJob waits for a job to end, for at most wait, and returns at most limit bytes of the output not yet seen.
func (w *workspace) readJob(ctx context.Context, job store.Job, wait time.Duration, limit int) (out devbox.JobOutput, err error) {
	deadline := time.Now().Add(wait)
	err = w.retry(ctx, func() (err error) {
		out, err = w.box.ReadJob(ctx, devbox.JobRead{ID: job.ID, From: job.Seen, Wait: max(time.Until(deadline), 0), Max: limit})
		return err
	})
	return out, err
}

func (w *workspace) killJob(ctx context.Context, job store.Job) error {
	err := w.retry(ctx, func() error { return w.box.KillJob(ctx, job.ID) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (w *workspace) closeJob(ctx context.Context, job store.Job) error {
	if err := w.retry(ctx, func() error { return w.box.ForgetJob(ctx, job.ID) }); err != nil {
		return err
	}
	if err := w.store.CloseJob(ctx, job.ID); err != nil {
		return storeFailure(err)
	}
	return nil
}

// endedJobs are those that the guest is to forget when it starts the next. Should it never be told, it forgets them
// when it needs the room.
type endedJobs struct {
	mu  sync.Mutex
	ids []string
}

func (e *endedJobs) take() (ids []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	ids, e.ids = e.ids, nil
	return ids
}

// forgetLater has the guest forget a job with the next start, or at forgetEnded.
func (w *workspace) forgetLater(id string) {
	w.ended.mu.Lock()
	defer w.ended.mu.Unlock()
	w.ended.ids = append(w.ended.ids, id)
}

// forgetEnded forgets the jobs for which no next start will come.
func (w *workspace) forgetEnded(ctx context.Context) { w.forgetJobs(ctx, w.ended.take()...) }

// forgetJobs frees what the guest keeps of jobs. Should that fail, the guest does it when it needs the room.
func (w *workspace) forgetJobs(ctx context.Context, ids ...string) {
	for _, id := range ids {
		_ = w.once(ctx, func() error { return w.box.ForgetJob(ctx, id) })
	}
}

// endStrays kills the open jobs of runs that did not complete.
func (w *workspace) endStrays(ctx context.Context) error {
	return w.endJobs(ctx, func(job store.Job) bool { return job.Stray })
}

// endRun kills a run's open jobs, and the processes that its others left behind.
func (w *workspace) endRun(ctx context.Context, run string) error {
	if err := w.endJobs(ctx, func(job store.Job) bool { return job.Run == run }); err != nil {
		return err
	}
	const remembered = 4096 // by the guest
	jobs, err := w.store.ClosedJobs(ctx, run, remembered)
	for _, job := range jobs {
		if err := w.killJob(ctx, job); errors.Is(err, errStopped) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return err
}

// endJobs kills the chosen ones of the box's open jobs, each with every process that it started.
func (w *workspace) endJobs(ctx context.Context, chosen func(store.Job) bool) error {
	jobs, err := w.openJobs(ctx)
	jobs = slices.DeleteFunc(jobs, func(job store.Job) bool { return !chosen(job) })
	if len(jobs) == 0 || errors.Is(w.checkRunning(ctx), errStopped) {
		return err
	}
	// All are killed first, so that a store that fails leaves none running.
	for _, step := range []func(context.Context, store.Job) error{w.killJob, w.closeJob} {
		for _, job := range jobs {
			if err := step(ctx, job); err != nil {
				return err
			}
		}
	}
	return nil
}
