package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"devgate/internal/model"
)

// part is something that plugs into the loop, which knows none of them by name.
type part struct {
	// prompt is a section of the instructions.
	prompt string
	tools  []tool
}

// loop asks the model and does what it says, until it answers.
type loop struct {
	client  *model.Client
	journal *journal
	// request holds what is the same in every turn.
	request model.Request
	tools   map[string]tool
}

func newLoop(client *model.Client, j *journal, parts []part) *loop {
	l := &loop{client: client, journal: j, tools: map[string]tool{}}
	var sections []string
	for _, p := range parts {
		sections = append(sections, strings.TrimSpace(p.prompt))
		for _, t := range p.tools {
			if t.advice != "" {
				sections[len(sections)-1] += "\n" + t.advice
			}
			l.tools[t.Name] = t
			l.request.Tools = append(l.request.Tools, t.Tool)
		}
	}
	l.request.Instructions = strings.Join(sections, "\n\n")
	return l
}

// run returns the answer. With an error, that is as much of an answer as there is.
func (l *loop) run(ctx context.Context, maxTurns int) (string, error) {
	for turn := range maxTurns {
		reply, err := l.ask(ctx)
		if errors.Is(err, model.ErrContextOverflow) {
			return "", l.overflow(err, turn == 0)
		}
		if err != nil {
			return "", err
		}
		if len(reply.Message.ToolCalls) == 0 {
			return reply.Message.Text, cutShort(reply.Stop)
		}
		for _, call := range reply.Message.ToolCalls {
			if err := l.call(ctx, call); err != nil {
				return "", err
			}
		}
	}
	return "", errorf(CodeMaxTurns, "the run reached its limit of turns (%d); `run` continues the conversation, "+
		"and --max-turns sets the limit", maxTurns)
}

// ask gets the model's next message, and records it.
func (l *loop) ask(ctx context.Context) (model.Reply, error) {
	j, request := l.journal, l.request
	request.Messages = j.messages
	reply, err := l.client.Complete(ctx, request, model.Observer{
		Text: j.feed.extendDraft,
		Retry: func(_ int, wait time.Duration, cause error) {
			// A store that fails here fails again at the next write, which ends the run.
			_ = j.log(Event{Type: Retrying, Text: fmt.Sprintf("%v (trying again in %v)", cause, wait.Round(100*time.Millisecond))})
		},
	})
	switch {
	case errors.Is(err, model.ErrContextOverflow):
		return reply, err
	case err != nil:
		return reply, errorf(CodeModelFailed, "%v", err)
	}
	j.usage.Input += reply.Usage.Input
	j.usage.Cached += reply.Usage.Cached
	j.usage.Output += reply.Usage.Output
	switch message := reply.Message; {
	case message.Text != "":
		err = j.add(message, Event{Type: Message, Text: message.Text, Final: len(message.ToolCalls) == 0})
	case len(message.ToolCalls) > 0:
		err = j.add(message)
	}
	return reply, err
}

// overflow ends a run whose conversation is too long. A task that the model has not seen is taken out again, so
// that one with too much attached does not cost the user the conversation.
func (l *loop) overflow(cause error, taskUnseen bool) error {
	if !taskUnseen {
		return errorf(CodeModelFailed, "%v (`run --new` starts afresh, with the same files)", cause)
	}
	if err := l.journal.write(len(l.journal.messages)-1, nil); err != nil {
		return err
	}
	return errorf(CodeModelFailed, "%v (`run --new` starts afresh; a shorter task may fit, and this one was not kept)", cause)
}

func cutShort(stop model.Stop) error {
	switch stop {
	case model.StopLength:
		return errorf(CodeMaxTokens, "the answer was cut at the model's limit of output; `run` continues the conversation")
	case model.StopFiltered:
		return errorf(CodeModelFailed, "the endpoint's content filter stopped the answer; put the task in other words")
	default:
		return nil
	}
}

// call performs one call and records its result. It fails only if the run must end.
func (l *loop) call(ctx context.Context, call model.ToolCall) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	action := l.prepare(call)
	err := l.journal.log(Event{
		Type: ToolStarted, Call: call.ID, Name: call.Name, Arguments: asJSON(call.Arguments), Kind: action.kind, Title: action.title,
	})
	if err != nil {
		return err
	}
	result, err := action.do(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	failure, fatal := errors.AsType[*Error](err)
	switch {
	case fatal:
		result.output = fmt.Sprintf("Interrupted: %v\nThis call may have had some or all of its effect. "+
			"The commands of this run have been ended.\n%s", err, result.output)
	case err != nil:
		result.output = "Error: " + err.Error()
	}
	result.failed = result.failed || err != nil
	recorded := l.journal.answer(call.ID, result)
	if fatal {
		return failure
	}
	return recorded
}

func (l *loop) prepare(call model.ToolCall) action {
	t, ok := l.tools[call.Name]
	if !ok {
		return refusal(call, fmt.Errorf("there is no tool %.100q; the tools are: %s", call.Name, names(l.tools)))
	}
	action, err := t.prepare(call)
	if err != nil {
		return refusal(call, err)
	}
	return action
}
