// Package agent is the coding agent: a loop around a model, the tools that it uses in a box, and its stored
// conversations. It knows nothing of SSH.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"devgate/devbox"
	"devgate/internal/config"
	"devgate/internal/model"
	"devgate/internal/store"
)

// Config is what a Runner needs.
type Config struct {
	Store  *store.Store
	Boxes  *devbox.Manager
	Models map[string]config.Model
	Agents map[string]config.Agent
	Log    *slog.Logger
}

// Runner starts runs and owns them until they end. It is safe for concurrent use.
type Runner struct {
	config  Config
	clients map[string]*model.Client
	// ctx ends at Close. Runs live under it, not under the context of whoever asked for them.
	ctx    context.Context
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup

	// mu guards active, and orders additions to tasks before Close.
	mu     sync.Mutex
	active map[conversationRef]*Run
}

// conversationRef names a conversation, also before its box exists.
type conversationRef struct {
	devbox.Ref
	name string
}

const defaultName = "default"

// New returns a runner, and settles the runs that a killed gateway left unfinished.
func New(ctx context.Context, c Config) (*Runner, error) {
	r := &Runner{config: c, clients: map[string]*model.Client{}, active: map[conversationRef]*Run{}}
	for name, settings := range c.Models {
		if settings.Problem == "" {
			r.clients[name] = model.New(settings)
		}
	}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	if err := r.settle(ctx); err != nil {
		r.Close()
		return nil, fmt.Errorf("cannot settle unfinished runs: %w", err)
	}
	return r, nil
}

// Close cancels the runs, ends their commands and waits for that. Call it before closing the boxes and the store.
func (r *Runner) Close() {
	r.mu.Lock()
	r.cancel(errShutdown)
	r.mu.Unlock()
	r.tasks.Wait()
}

// Start begins a run. ctx covers the start alone: from then on the run lasts until it ends or is cancelled.
// Its errors are *Error.
func (r *Runner) Start(ctx context.Context, request Request) (*Run, error) {
	run, err := r.plan(request)
	if err != nil {
		return nil, err
	}
	detach := context.AfterFunc(ctx, func() { run.Cancel("the client went away") })
	defer detach()
	if err := r.claim(run); err != nil {
		err = run.failure(err)
		run.cancel(nil)
		return nil, err
	}
	if err := run.begin(); err != nil {
		err = run.failure(err)
		run.release()
		return nil, err
	}
	go run.work()
	return run, nil
}

// handoverPatience is how long a run waits for its conversation. A client that is interrupted and tries again can
// arrive before the news that it has left.
const handoverPatience = 2 * time.Second

// claim makes run the one run of its conversation, until its release.
func (r *Runner) claim(run *Run) error {
	patience := time.NewTimer(handoverPatience)
	defer patience.Stop()
	for {
		other, err := r.tryClaim(run)
		if other == nil {
			return err
		}
		select {
		case <-other.ctx.Done():
		case <-run.ctx.Done():
			return context.Cause(run.ctx)
		case <-patience.C:
			return errorf(CodeBusy, "run %s is still going in thread %s; try again when it has ended, or use another thread",
				other.ID(), run.conversation.Thread)
		}
		// It is ending its commands, which takes a bounded time.
		select {
		case <-other.released:
		case <-run.ctx.Done():
			return context.Cause(run.ctx)
		}
	}
}

// tryClaim returns the run that is in the way, if there is one.
func (r *Runner) tryClaim(run *Run) (*Run, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return nil, errShutdown
	}
	if other := r.active[run.conversation]; other != nil {
		return other, nil
	}
	r.active[run.conversation] = run
	r.tasks.Add(1)
	return nil, nil
}

func (r *Runner) unclaim(run *Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.active, run.conversation)
	r.tasks.Done()
}

// settle records the end of runs whose clients went away with the last gateway, and starts to end their commands.
func (r *Runner) settle(ctx context.Context) error {
	records, err := r.config.Store.UnfinishedRuns(ctx)
	if err != nil {
		return err
	}
	for _, record := range records {
		// A full disk or one damaged run must not keep the gateway from serving. The next run mends its conversation.
		if err := settleRun(ctx, r.config.Store, record); err != nil {
			r.config.Log.Error("cannot record that a run was interrupted", "run", record.ID, "error", err)
		}
	}
	boxes, err := r.config.Store.BoxesWithStrayJobs(ctx)
	for _, box := range boxes {
		r.tasks.Go(func() {
			err := r.endStrayCommands(devbox.Ref{Owner: box.Owner, Thread: box.Thread})
			if err != nil && !errors.Is(err, devbox.ErrNotFound) && r.ctx.Err() == nil {
				r.config.Log.Warn("cannot end the commands of an interrupted run", "box", box.ID, "error", err)
			}
		})
	}
	return err
}

func settleRun(ctx context.Context, s *store.Store, record store.Run) error {
	j := newJournal(s, record)
	if err := j.load(ctx); err != nil {
		return err
	}
	return j.finish(errorf(CodeInterrupted, "the gateway stopped during the run; `run` continues the conversation"), "")
}

func (r *Runner) endStrayCommands(ref devbox.Ref) error {
	// Opening a stopped box would start it, and it has no processes.
	if info, err := r.config.Boxes.Get(r.ctx, ref); err != nil || !info.Running {
		return err
	}
	box, err := r.config.Boxes.Open(r.ctx, ref, devbox.Options{Existing: true})
	if err != nil {
		return err
	}
	defer box.Close()
	return r.workspace(box).endJobs(r.ctx, func(job store.Job) bool { return job.Stray })
}

func (r *Runner) workspace(box *devbox.Box) *workspace {
	return &workspace{box: box, boxes: r.config.Boxes, store: r.config.Store, dir: box.Home()}
}
