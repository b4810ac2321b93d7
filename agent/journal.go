package agent

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"devgate/agent/model"
	"devgate/internal/config"
	"devgate/internal/store"
)

// state is how far a run has come: with its request and conversation, all that it takes to go on after a crash.
// Its JSON is a stored format.
type state struct {
	// Task is the start of the task, for listings.
	Task  string `json:"task"`
	Agent string `json:"agent"`
	Model string `json:"model"`
	Dir   string `json:"dir"`
	User  string `json:"user,omitempty"`
	// Chosen is what the conversation's next run starts from.
	Chosen *choices `json:"chosen,omitempty"`
	// Fresh means that it began its conversation.
	Fresh    bool `json:"fresh,omitempty"`
	Detached bool `json:"detached,omitempty"`

	Events int     `json:"events"`
	Turns  int     `json:"turns"`
	Usage  Usage   `json:"usage"`
	Cost   float64 `json:"cost,omitempty"`
	// Allowance starts afresh when the run is resumed.
	Allowance allowance `json:"allowance"`
	// TaskAt is the task's position in the conversation, or -1 if it was taken out again.
	TaskAt int `json:"task_at"`
	// Begun holds the calls that have a ToolStarted event and no ToolFinished.
	Begun []string `json:"begun,omitempty"`
	// Resumable holds the calls that stay open when the run is stopped, and Branches the turns of the subagents.
	Resumable []string       `json:"resumable,omitempty"`
	Branches  map[string]int `json:"branches,omitempty"`
	// Handoffs names the agents to which the conversation was passed, in order.
	Handoffs []string `json:"handoffs,omitempty"`
	// Pending waits for a person. Decided has the answers for calls that are open, and Always the rules that are waived.
	Pending *Approval           `json:"pending,omitempty"`
	Decided map[string]Decision `json:"decided,omitempty"`
	Always  []string            `json:"always,omitempty"`
	// Inbox holds what the user has said and the model has not been told.
	Inbox []string `json:"inbox,omitempty"`
	// Marked means that the box has a record of its files from before the run's first call.
	Marked bool `json:"marked,omitempty"`
}

// allowance is what counts against a run's limits.
type allowance struct {
	Deadline time.Time `json:"deadline,omitzero"`
	Turns    int       `json:"turns"`
	Tokens   int64     `json:"tokens"`
	// Objections counts the answers that were sent back, by who objected.
	Objections map[string]int `json:"objections,omitempty"`
}

// journal is the one writer of a run's log, state and conversation. It changes them in one transaction, so they
// agree wherever the gateway is killed. It is safe for concurrent use.
type journal struct {
	*ledger
	conversation string
	// scope and agent are set for a subagent. scope goes before the ids of its calls, which makes them unique in the run.
	scope, agent string
	messages     []model.Message
}

// ledger is what a run's journal shares with those of its subagents.
type ledger struct {
	store *store.Store
	feed  *feed

	// mu also guards each journal's messages.
	mu     sync.Mutex
	record store.Run
	state  state
}

func newJournal(s *store.Store, record store.Run) *journal {
	return &journal{ledger: &ledger{store: s, record: record, feed: newFeed(s, record.ID)}, conversation: record.Conversation}
}

// openJournal returns the journal of a recorded run, without its conversation.
func openJournal(s *store.Store, record store.Run) (*journal, error) {
	j := newJournal(s, record)
	err := json.Unmarshal(record.State, &j.state)
	j.feed.advance(j.state.Events)
	return j, err
}

// load reads the conversation.
func (j *journal) load(ctx context.Context) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	rows, err := j.store.Messages(ctx, j.record.Box, j.conversation)
	if err == nil {
		j.messages, err = decodeAll[model.Message](rows)
	}
	if err != nil {
		return storeFailure(err)
	}
	return nil
}

// unload frees the conversation, because a reader may hold on to the run for long.
func (j *journal) unload() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.messages = nil
}

// current returns the state and the conversation. They are not to be changed.
func (j *journal) current() (state, []model.Message) {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := j.state
	if j.scope != "" {
		s.TaskAt = 0
	}
	return s, j.messages
}

// step is one transaction in the making.
type step struct {
	state
	status Status
	scope  string
	// keep is how many messages of the conversation stay, before messages.
	keep     int
	messages []model.Message
	events   []Event
	request  *Request
	job      *store.Job
	spent    *store.Usage
	// unsynced lets the step reach the disk with the next that is not. Only a power cut can lose it meanwhile.
	unsynced bool
}

func (s *step) log(events ...Event)           { s.events = append(s.events, events...) }
func (s *step) add(messages ...model.Message) { s.messages = append(s.messages, messages...) }

// spend counts the tokens of one request to the model.
func (s *step) spend(usage Usage, model string, price config.Price) {
	// An endpoint's figures must not give tokens back, or overflow the totals.
	const most = 1 << 32
	usage = Usage{Input: min(max(usage.Input, 0), most), Cached: min(max(usage.Cached, 0), most), Output: min(max(usage.Output, 0), most)}
	s.spent = &store.Usage{
		Model: model, Input: usage.Input, Cached: usage.Cached, Output: usage.Output, Cost: price.Of(usage.Input, usage.Cached, usage.Output),
	}
	s.Usage.Input += usage.Input
	s.Usage.Cached += usage.Cached
	s.Usage.Output += usage.Output
	s.Allowance.Tokens += usage.Input + usage.Output
	s.Cost += s.spent.Cost
}

// write records what build makes of a step, or nothing if that fails. It takes no context, because what has
// happened is recorded also after a cancel.
func (j *journal) write(build func(*step)) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := &step{state: j.state, status: Status(j.record.Status), keep: len(j.messages), scope: j.scope}
	if build(s); j.scope != "" {
		j.mark(s)
	}
	s.Begun = slices.Clone(s.Begun)
	for i, event := range s.events {
		s.events[i].Time, s.events[i].Usage, s.events[i].Cost = time.Now().UTC(), s.Usage, s.Cost
		switch event.Type {
		case ToolStarted:
			if s.Begun = append(s.Begun, event.Call); event.Resumable && !slices.Contains(s.Resumable, event.Call) {
				s.Resumable = append(slices.Clip(s.Resumable), event.Call)
			}
		case ToolFinished:
			s.Begun = slices.DeleteFunc(s.Begun, func(call string) bool { return call == event.Call })
		default:
		}
	}
	s.Events += len(s.events)
	if err := j.commit(s); err != nil {
		return storeFailure(err)
	}
	if s.keep < len(j.messages) {
		j.messages = slices.Clone(j.messages[:s.keep]) // readers keep theirs
	}
	j.record.Status, j.state, j.messages = string(s.status), s.state, append(j.messages, s.messages...)
	j.feed.advance(s.Events)
	return nil
}

func (j *journal) commit(s *step) (err error) {
	record, rows := j.record, store.Step{FirstEvent: j.state.Events, FirstMessage: s.keep, Job: s.job, Spent: s.spent}
	record.Status, record.Conversation = string(s.status), j.conversation
	if record.State, err = json.Marshal(s.state); err != nil {
		return err
	}
	if s.request != nil {
		if rows.Request, err = json.Marshal(s.request); err != nil {
			return err
		}
	}
	if rows.Events, err = encodeAll(s.events); err != nil {
		return err
	}
	if rows.Messages, err = encodeAll(s.messages); err != nil {
		return err
	}
	return j.store.RecordStep(context.Background(), record, rows)
}

// log adds events.
func (j *journal) log(events ...Event) error { return j.write(func(s *step) { s.log(events...) }) }

// notify tells the user something. A store that fails here fails again at the next write, which ends the run.
func (j *journal) notify(text string) {
	_ = j.write(func(s *step) {
		if s.status == Running { // RunFinished stays last
			s.log(Event{Type: Notice, Text: text})
		}
	})
}

// answer records the result of a call.
func (j *journal) answer(call string, r result) error {
	return j.write(func(s *step) {
		s.unsynced = r.kept
		s.answer(call, r)
	})
}

func (s *step) answer(call string, r result) {
	output := asText(r.output)
	s.add(model.Message{Role: model.RoleTool, CallID: strings.TrimPrefix(call, s.scope), Text: output, Images: r.images})
	s.job, s.Decided = r.job, maps.Clone(s.Decided)
	delete(s.Decided, call)
	s.Resumable = slices.DeleteFunc(slices.Clone(s.Resumable), func(id string) bool { return id == call })
	if r.with != nil {
		r.with(s)
	}
	if slices.Contains(s.Begun, call) {
		s.log(Event{
			Type: ToolFinished, Call: call, Output: output, Failed: r.failed,
			Command: r.command, Diff: r.diff, Paths: r.paths, Plan: r.plan,
		})
	}
}

const outcomeUnknown = "The run was interrupted during this call, so its outcome is unknown. It was not run again. " +
	"Check what it did before you repeat it."

// answerOpenCalls gives a result to each call that has none, because endpoints refuse a conversation otherwise.
// known tells whether this run made those calls, so that its state shows which of them began.
func (s *step) answerOpenCalls(messages []model.Message, known bool) {
	for _, call := range openCalls(messages) {
		if slices.Contains(s.Resumable, call.ID) {
			if slices.Contains(s.Begun, call.ID) {
				s.log(Event{Type: ToolFinished, Call: call.ID, Failed: true, Output: "Interrupted. It goes on if the run is resumed."})
			}
			continue
		}
		output := outcomeUnknown + " A command that was still running has been ended."
		if known && !slices.Contains(s.Begun, call.ID) {
			output = "This call was not run, because the run ended first."
		}
		s.answer(call.ID, result{output: output, failed: true})
	}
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
	return j.write(func(s *step) {
		if s.status = failure.Status(); s.status != Waiting {
			s.answerOpenCalls(j.messages, true)
			s.Pending = nil
		}
		s.log(s.lastEvent(failure, output))
	})
}

func (s state) lastEvent(failure *Error, output string) Event {
	return Event{
		Type: RunFinished, Time: time.Now().UTC(), Status: failure.Status(), Error: failure, Output: output, Usage: s.Usage, Cost: s.Cost,
	}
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
