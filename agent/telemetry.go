package agent

import (
	"cmp"
	"context"
	"errors"

	"devgate/agent/model"
	"devgate/internal/config"
	"devgate/internal/telemetry"
)

// observe starts the run's span, which end ends, and returns the context for its calls.
func (r *Run) observe() context.Context {
	ctx, end := r.runner.config.Telemetry.StartRun(r.ctx, telemetry.Run{
		ID: r.id, Agent: r.request.Agent, Owner: r.conversation.Owner, Thread: r.conversation.Thread,
	})
	r.observed = end
	return ctx
}

// observeEnd takes nil for a run that has completed.
func (r *Run) observeEnd(failure *Error) {
	if r.observed == nil { // it ends before any work
		r.observe()
	}
	switch failure {
	case nil:
		r.observed(string(Completed), "")
	case errSuspended:
		r.observed(string(Running), "")
	default:
		r.observed(string(failure.Status()), string(failure.Code))
	}
}

// ask makes one request of the model that the config calls name.
func (r *Runner) ask(ctx context.Context, name string, settings config.Model, request model.Request, observer model.Observer) (model.Reply, error) {
	end := r.config.Telemetry.StartModelCall(ctx, name, settings.Model)
	reply, err := r.client(settings).Complete(ctx, request, observer)
	if err == nil && reply.Usage == (Usage{}) {
		// Limits must hold also at an endpoint that counts nothing.
		reply.Usage = Usage{Input: int64(tokensOfRequest(request)), Output: int64(tokensOf(reply.Message))}
	}
	if errors.Is(err, model.ErrContextOverflow) { // compaction mends it, so it is no fault of the endpoint's
		end(telemetry.Tokens{}, telemetry.ErrOverflow)
	} else {
		end(telemetry.Tokens(reply.Usage), err)
	}
	return reply, err
}

// perform does a call's work in a span of its own.
func (l *loop) perform(ctx context.Context, name string, kind ToolKind, do func(context.Context) (result, error)) (result, error) {
	if _, known := l.tools[name]; !known { // the name is then any text of the model's
		name = "unknown"
	}
	ctx, end := l.runner.config.Telemetry.StartToolCall(ctx, name, string(cmp.Or(kind, KindOther)))
	r, err := do(ctx)
	end(r.failed || err != nil)
	return r, err
}
