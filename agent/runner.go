// Package agent is the coding agent: a loop around a model, the tools that it uses in a box, and its stored
// conversations. It knows nothing of SSH.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"devgate/agent/model"
	"devgate/devbox"
	"devgate/devbox/snapshot"
	"devgate/internal/config"
	"devgate/internal/store"
	"devgate/internal/telemetry"
)

// Config is what a Runner needs.
type Config struct {
	Store     *store.Store
	Boxes     *devbox.Manager
	Snapshots *snapshot.Service
	Settings  *config.Live
	Telemetry *telemetry.Recorder
	// Audit gets the events of the audit log.
	Audit, Log *slog.Logger
}

// Runner starts runs and owns them until they end. It is safe for concurrent use, and its errors are *Error.
type Runner struct {
	config Config
	// clients holds a *model.Client for each config.Model, because a client learns its endpoint's habits.
	clients sync.Map
	// learners holds, for each owner whose notes are being drawn, a channel that is closed when the newest have been.
	learners sync.Map
	// ctx ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// mu guards queues and starts, and orders additions to tasks before Close.
	mu sync.Mutex
	// queues holds for each conversation the run that has it, and then those that wait.
	queues map[conversationRef][]*Run
	// starts is in the order in which the runs were asked for.
	starts []*start
}

// conversationRef names a conversation, also before its box exists.
type conversationRef struct {
	devbox.Ref
	name string
}

const defaultName = "default"

// New returns a runner, which takes over the runs that the last gateway left unfinished.
func New(ctx context.Context, c Config) (*Runner, error) {
	r := &Runner{config: c, queues: map[conversationRef][]*Run{}}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	if err := r.takeOver(ctx); err != nil {
		r.Close()
		return nil, fmt.Errorf("cannot settle unfinished runs: %w", err)
	}
	return r, nil
}

// Close leaves detached runs to the next gateway, cancels the others, and waits for that. Call it before closing
// the boxes and the store.
func (r *Runner) Close() {
	r.mu.Lock()
	r.cancel()
	for _, queue := range r.queues {
		for _, run := range queue {
			if run.request.Detached {
				run.cancel(errSuspended)
			} else {
				run.cancel(errShutdown)
			}
		}
	}
	r.mu.Unlock()
	r.tasks.Wait()
}

// Start begins a run. ctx covers the start alone: from then on the run lasts until it ends or is cancelled.
func (r *Runner) Start(ctx context.Context, request Request) (*Run, error) {
	id := store.NewID()
	if request.Alone {
		id = aloneID(request.Ref)
		// Should the gateway die, the box stands in for the snapshot: nothing is lost, and nothing stays for ever.
		request.TTL = cmp.Or(request.TTL, r.config.Snapshots.TTL(request.Ref.Owner))
	}
	run := r.newRun(id, request)
	settle := r.announce(run)
	err := cmp.Or(request.check(), checkImages(request.Images), request.checkNames(run.config))
	if err == nil {
		if err = r.launch(ctx, run, run.begin); err != nil && request.Alone {
			_ = r.config.Boxes.Remove(context.WithoutCancel(ctx), request.Ref, true, nil) // there may be none
		}
	}
	if settle(err); err != nil {
		run.cancel(nil)
		return nil, err
	}
	return run, nil
}

// launch waits for the run's conversation, calls begin, and sets the run to work.
func (r *Runner) launch(ctx context.Context, run *Run, begin func() error) error {
	detach := context.AfterFunc(ctx, func() { run.Cancel("the client went away") })
	defer detach()
	err := r.checkTokens(ctx, run.conversation.Owner)
	if err == nil {
		err = r.claim(run)
	}
	if failure, ok := errors.AsType[*Error](err); ok && failure.Code == CodeQuota {
		run.audit().Info("refusal", "reason", err)
	}
	if err == nil {
		err = begin()
	}
	if err != nil {
		failure := run.failure(err)
		if failure == errSuspended {
			failure = errorf(CodeCancelled, "the gateway is shutting down; try again once it is back")
		}
		run.release()
		return failure
	}
	close(run.begun)
	go run.work()
	return nil
}

func (r *Runner) client(settings config.Model) *model.Client {
	known, _ := r.clients.LoadOrStore(settings, model.New(settings))
	client, _ := known.(*model.Client)
	return client
}

func (r *Runner) workspace(box *devbox.Box) *workspace {
	return &workspace{box: box, boxes: r.config.Boxes, store: r.config.Store, dir: box.Home(), ended: &endedJobs{}}
}
