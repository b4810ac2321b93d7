package agent

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"devgate/internal/model"
	"devgate/internal/store"
)

// journal is the one writer of a run's log and of its conversation. It changes both in one transaction, so they
// agree wherever the gateway is killed. Only the run's goroutine uses it.
type journal struct {
	store  *store.Store
	record store.Run
	feed   *feed

	messages []model.Message
	events   int
	usage    Usage
	// unfinished holds the calls that have a ToolStarted event and no ToolFinished.
	unfinished map[string]bool
}

func newJournal(s *store.Store, record store.Run) *journal {
	return &journal{store: s, record: record, feed: newFeed(s, record.ID), unfinished: map[string]bool{}}
}

// load reads the conversation, and what the log holds so far.
func (j *journal) load(ctx context.Context) error {
	rows, err := j.store.Messages(ctx, j.record.Box, j.record.Conversation)
	if err != nil {
		return err
	}
	if j.messages, err = decodeAll[model.Message](rows); err != nil {
		return err
	}
	for {
		events, err := j.feed.page(ctx, j.events, eventsPerPage)
		if len(events) == 0 {
			return err
		}
		for _, event := range events {
			j.note(event)
		}
	}
}

func (j *journal) note(event Event) {
	j.events++
	j.usage = event.Usage
	switch event.Type {
	case ToolStarted:
		j.unfinished[event.Call] = true
	case ToolFinished:
		delete(j.unfinished, event.Call)
	default:
	}
}

// log adds events.
func (j *journal) log(events ...Event) error { return j.write(len(j.messages), nil, events...) }

// add adds a message, and the events that tell of it.
func (j *journal) add(message model.Message, events ...Event) error {
	return j.write(len(j.messages), []model.Message{message}, events...)
}

// write keeps the first keep messages of the conversation, and adds messages and events. It takes no context,
// because what has happened is recorded also after a cancel.
func (j *journal) write(keep int, messages []model.Message, events ...Event) error {
	for i := range events {
		events[i].Time, events[i].Usage = time.Now().UTC(), j.usage
	}
	step := store.Step{FirstEvent: j.events, FirstMessage: keep}
	var err error
	if step.Events, err = encodeAll(events); err != nil {
		return storeFailure(err)
	}
	if step.Messages, err = encodeAll(messages); err != nil {
		return storeFailure(err)
	}
	if err := j.store.RecordStep(context.Background(), j.record, step); err != nil {
		return storeFailure(err)
	}
	j.messages = append(j.messages[:keep], messages...)
	for _, event := range events {
		j.note(event)
	}
	if j.record.Status == string(running) {
		j.feed.advance(j.events)
	}
	return nil
}

// answer records the result of a call.
func (j *journal) answer(call string, r result) error {
	output := asText(r.output)
	message := model.Message{Role: model.RoleTool, CallID: call, Text: output, Images: r.images}
	if !j.unfinished[call] {
		return j.add(message)
	}
	return j.add(message, Event{
		Type: ToolFinished, Call: call, Output: output, Failed: r.failed, Command: r.command, Diff: r.diff, Plan: r.plan,
	})
}

// answerOpenCalls gives a result to each call that has none, because endpoints refuse a conversation otherwise.
// known tells whether this run made those calls, so that its log shows which of them began.
func (j *journal) answerOpenCalls(known bool) error {
	for _, call := range openCalls(j.messages) {
		output := "The run was interrupted during this call, so its outcome is unknown. It was not run again, " +
			"and a command that was still running has been ended. Check what it did before you repeat it."
		if known && !j.unfinished[call.ID] {
			output = "This call was not run, because the run ended first."
		}
		if err := j.answer(call.ID, result{output: output, failed: true}); err != nil {
			return err
		}
	}
	return nil
}

// openCalls returns the calls at the end of a conversation that have no result.
func openCalls(messages []model.Message) []model.ToolCall {
	answered := map[string]bool{}
	for _, message := range slices.Backward(messages) {
		if message.Role != model.RoleTool {
			return slices.DeleteFunc(slices.Clone(message.ToolCalls), func(call model.ToolCall) bool { return answered[call.ID] })
		}
		answered[message.CallID] = true
	}
	return nil
}

// finish records the run's end. Readers learn of it from the feed's close.
func (j *journal) finish(failure *Error, output string) error {
	if err := j.answerOpenCalls(true); err != nil {
		return err
	}
	j.record.Status = string(failure.Status())
	return j.log(j.lastEvent(failure, output))
}

func (j *journal) lastEvent(failure *Error, output string) Event {
	return Event{Type: RunFinished, Time: time.Now().UTC(), Status: failure.Status(), Error: failure, Output: output, Usage: j.usage}
}

func encodeAll[T any](values []T) ([][]byte, error) {
	rows := make([][]byte, len(values))
	for i, value := range values {
		var err error
		if rows[i], err = json.Marshal(value); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func decodeAll[T any](rows [][]byte) ([]T, error) {
	values := make([]T, len(rows))
	for i, row := range rows {
		if err := json.Unmarshal(row, &values[i]); err != nil {
			return nil, err
		}
	}
	return values, nil
}
