package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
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

// startJob records a job and then starts it, and fills in what identifies it.
func (w *workspace) startJob(ctx context.Context, job *store.Job, command devbox.Command) error {
	job.ID, job.Box, job.Run, job.Conversation, job.User = store.NewID(), w.box.Info().ID, w.run, w.conversation, w.box.User()
	var err error
	// Calls that run side by side can take the room that was made.
	for job.Number = 0; job.Number == 0; {
		if err := w.makeRoom(ctx); err != nil {
			return err
		}
		if job.Number, err = w.store.AddJob(ctx, *job, maxOpenJobs); err != nil {
			return storeFailure(err)
		}
	}
	// A cancel waits for the guest's answer, or the kill could overtake the start.
	starting, cancel := context.WithCancel(w.box.Context())
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(cleanUpTimeout, cancel) })()
	err = w.once(ctx, func() error { return w.box.StartJob(starting, job.ID, command) })
	switch {
	case errors.Is(err, devbox.ErrLinkLost):
		// A guest that has restarted would run it a second time. Reading the job tells whether it started.
		return nil
	case err != nil && !isFatal(err):
		return errors.Join(err, w.closeJob(ctx, *job))
	}
	return err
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

// forgetJob frees what the guest keeps of a job. Should that fail, the guest does it when it needs the room.
func (w *workspace) forgetJob(ctx context.Context, job store.Job) {
	_ = w.once(ctx, func() error { return w.box.ForgetJob(ctx, job.ID) })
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
