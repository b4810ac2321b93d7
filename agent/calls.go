package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"devgate/agent/model"
)

const (
	maxParallelCalls = 8
	// maxTurnOutput bounds the results of one reply's calls, which are all in memory until the next compaction.
	maxTurnOutput = 8 << 20
)

// callAll performs the calls of one reply and records their results. Calls run side by side, except that an edit
// runs alone, and calls in one lane run in order. It fails only if the run must end.
func (l *loop) callAll(ctx context.Context, calls []model.ToolCall) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var (
		group   errgroup.Group
		running []action
		output  atomic.Int64
		waiting atomic.Bool
	)
	stop := func(err error) {
		// The calls that have begun may end before the run waits.
		if errors.Is(err, errWaiting) {
			waiting.Store(true)
		} else if err != nil {
			cancel(err)
		}
	}
	group.SetLimit(maxParallelCalls)
	for _, call := range calls {
		call.ID = l.journal.scope + call.ID
		next := l.prepare(call)
		if slices.ContainsFunc(running, next.mustFollow) {
			_, running = group.Wait(), nil
		}
		if ctx.Err() != nil || waiting.Load() {
			break
		}
		next, err := l.admit(ctx, &call, next)
		if stop(err); err != nil {
			break
		}
		running = append(running, next)
		group.Go(func() error {
			if output.Load() > maxTurnOutput {
				next = refusal(call, errors.New("this call was not run, because those before it returned too much; make fewer calls at once"))
			}
			size, err := l.call(ctx, call, next)
			output.Add(int64(size))
			stop(err)
			return nil
		})
	}
	if _ = group.Wait(); waiting.Load() {
		return cmp.Or(context.Cause(ctx), error(errWaiting))
	}
	return context.Cause(ctx)
}

func (a action) mustFollow(earlier action) bool {
	return a.kind == KindEdit || earlier.kind == KindEdit || a.lane != "" && a.lane == earlier.lane
}

// admit takes a call through the gates, and returns what is to be done about it.
func (l *loop) admit(ctx context.Context, call *model.ToolCall, a action) (action, error) {
	for _, p := range l.parts {
		if p.gate == nil || a.refused {
			continue
		}
		arguments := call.Arguments
		switch err := p.gate(ctx, call, a); {
		case isFatal(err) || ctx.Err() != nil:
			return a, cmp.Or(context.Cause(ctx), err)
		case err != nil:
			title := a.title
			a = refusal(*call, err)
			a.title = title
		case call.Arguments != arguments:
			a = l.prepare(*call)
		}
	}
	return a, nil
}

// call performs one call, records its result and returns the size of that.
func (l *loop) call(ctx context.Context, call model.ToolCall, a action) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	do := a.do
	if state, _ := l.journal.current(); slices.Contains(state.Begun, call.ID) {
		do = a.afterCrash()
	} else if err := l.journal.write(func(s *step) {
		s.unsynced = a.recordsStart
		s.log(Event{
			Type: ToolStarted, Call: call.ID, Name: call.Name, Arguments: asJSON(call.Arguments), Kind: a.kind, Title: a.title,
			Resumable: a.resumable,
		})
	}); err != nil {
		return 0, err
	}
	r, err := l.perform(ctx, call.Name, a.kind, do)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	failure, fatal := errors.AsType[*Error](err)
	switch {
	case failure == errSuspended || fatal && a.resumable:
		return 0, failure
	case err != nil && !fatal:
		r = result{failed: true, output: "Error: " + err.Error(), job: r.job, recorded: r.recorded}
	}
	for _, p := range l.parts {
		if p.afterCall != nil && !a.refused && (!fatal || r.output != "") {
			p.afterCall(ctx, call, &r)
		}
	}
	if fatal {
		r = result{failed: true, output: fmt.Sprintf("Interrupted: %v\nThis call may have had some or all of its effect. "+
			"The commands of this run have been ended.\n%s", err, r.output)}
	}
	err = l.journal.answer(call.ID, r)
	if err == nil && r.recorded != nil {
		r.recorded()
	}
	if fatal {
		err = failure
	}
	return bytesOf(model.Message{Text: r.output, Images: r.images}), err
}

// afterCrash returns what to do about a call that a gateway before this one had begun.
func (a action) afterCrash() func(context.Context) (result, error) {
	switch {
	case a.reattach != nil:
		return a.reattach
	case a.kind == KindRead || a.kind == KindSearch || a.kind == KindThink:
		return a.do
	}
	return func(context.Context) (result, error) { return result{output: outcomeUnknown, failed: true}, nil }
}

func (l *loop) prepare(call model.ToolCall) action {
	t, ok := l.tools[call.Name]
	switch {
	case len(l.tools) == 0:
		return refusal(call, errors.New("you have no tools; answer with text"))
	case !ok:
		return refusal(call, fmt.Errorf("there is no tool %.100q; the tools are: %s", call.Name, names(l.tools)))
	}
	action, err := t.prepare(call)
	if err != nil {
		return refusal(call, err)
	}
	return action
}
