package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"devgate/devbox"
	"devgate/internal/config"
	"devgate/internal/model"
	"devgate/internal/store"
)

// Run is one task in progress, or ended. Its methods are safe for concurrent use.
type Run struct {
	runner       *Runner
	id           string
	conversation conversationRef
	request      Request
	settings     config.Agent
	client       *model.Client
	// ctx ends with an *Error as its cause when the run is to stop.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// released is closed once the conversation is free for another run.
	released chan struct{}

	// These are set by begin.
	workspace *workspace
	journal   *journal
}

// ID is the run's name for users.
func (r *Run) ID() string { return r.id }

// Cancel stops the run and ends its commands, unless it has ended. reason completes "the run was cancelled:".
func (r *Run) Cancel(reason string) {
	r.cancel(errorf(CodeCancelled, "the run was cancelled: %s", reason))
}

// Follow gives show every event, from the first, as it happens, and returns the last. It stops early, and leaves
// the run going, when ctx ends or show fails.
func (r *Run) Follow(ctx context.Context, show func(Event) error) (Event, error) {
	return r.journal.feed.follow(ctx, show)
}

// begin opens the box, and records the run and its task.
func (r *Run) begin() error {
	request := r.request
	box, err := r.runner.config.Boxes.Open(r.ctx, request.Ref,
		devbox.Options{Template: request.Template, TTL: request.TTL, Progress: request.Progress})
	if errors.Is(err, devbox.ErrNotFound) {
		return errorf(CodeNotFound, "%v", err)
	}
	if err != nil {
		return errorf(CodeBoxFailed, "%v", err)
	}
	r.workspace = r.runner.workspace(box)
	context.AfterFunc(box.Context(), func() { r.cancel(errRemoved) })
	info := box.Info()
	if info.Isolation.None {
		fmt.Fprintln(request.Progress, "devgate: warning: this box has no isolation; the agent's commands run on "+
			"the gateway's machine, with the access of the gateway's user")
	}
	if request.Template != "" && request.Template != info.Template {
		fmt.Fprintf(request.Progress, "devgate: thread %s has a box already, from the template %s; the run uses that\n",
			info.Thread, info.Template)
	}
	if err := r.workspace.endJobs(r.ctx, func(job store.Job) bool { return job.Stray }); err != nil {
		return err
	}
	if err := r.workspace.enter(r.ctx, request.Dir, request.DirIsHint); err != nil {
		return err
	}
	r.journal = newJournal(r.runner.config.Store, store.Run{
		ID: r.id, Box: info.ID, Conversation: r.conversation.name, Agent: request.Agent, Model: request.Model,
		Dir: r.workspace.dir, Status: string(running), Started: time.Now(),
	})
	if !request.New {
		if err := r.journal.load(r.ctx); err != nil {
			return storeFailure(err)
		}
		if err := r.journal.answerOpenCalls(false); err != nil {
			return err
		}
	}
	return r.journal.add(model.Message{Role: model.RoleUser, Text: request.Task}, Event{Type: RunStarted, Text: request.Task})
}

// parts lists what the agent can do and is told, in an order that keeps the start of the prompt the same.
func (r *Run) parts() []part {
	return []part{
		instructionsPart(r.settings),
		shellPart(r.workspace, r.id),
		filesPart(r.workspace),
		environmentPart(r.ctx, r.workspace),
	}
}

// cleanUpTimeout bounds how long a box may take to end a run's commands. What is left is ended by the next run.
const cleanUpTimeout = 10 * time.Second

// work takes the run from its beginning to its end.
func (r *Run) work() {
	log := r.runner.config.Log.With("run", r.id, "owner", r.conversation.Owner, "thread", r.conversation.Thread)
	log.Info("run started", "agent", r.request.Agent, "model", r.request.Model)
	output, err := newLoop(r.client, r.journal, r.parts()).run(r.ctx, r.request.MaxTurns)
	var failure *Error
	if err != nil {
		failure = r.failure(err)
		r.cancel(failure)
		ctx, cancel := context.WithTimeout(r.workspace.box.Context(), cleanUpTimeout)
		err := r.workspace.endJobs(ctx, func(job store.Job) bool { return job.Run == r.id })
		cancel()
		if err != nil && failure != errRemoved {
			log.Warn("cannot end a run's commands", "error", err)
		}
	}
	if err := r.journal.finish(failure, output); err != nil && failure != errRemoved {
		log.Error("cannot record the end of a run", "error", err)
	}
	last := r.journal.lastEvent(failure, output)
	if failure != nil {
		log = log.With("code", failure.Code)
	}
	log.Info("run finished", "status", last.Status, "input_tokens", last.Usage.Input, "output_tokens", last.Usage.Output)
	r.journal.messages = nil // a reader may hold on to the run for long
	// In this order, so that whoever has seen the end finds the conversation and the box free.
	r.release()
	r.journal.feed.close(last)
}

// failure returns the reason for which the run stops with err. Whatever fails after a cancel is due to the cancel.
func (r *Run) failure(err error) *Error {
	if r.workspace != nil && errors.Is(context.Cause(r.workspace.box.Context()), devbox.ErrRemoved) {
		return errRemoved
	}
	if r.ctx.Err() != nil {
		err = context.Cause(r.ctx)
	}
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	return errorf(CodeFailed, "%v", err)
}

func (r *Run) release() {
	r.cancel(nil)
	if r.workspace != nil {
		r.workspace.box.Close()
	}
	r.runner.unclaim(r)
	close(r.released)
}
