package agent

import (
	"fmt"
	"strings"
	"testing"

	"devgate/agent/internal/journal"
	"devgate/agent/model"
	"devgate/internal/config"
	"devgate/internal/store"
)

func TestSettlingAnswersEveryCallAndEndsTheLog(t *testing.T) {
	r := startRig(t, "")
	record := store.Run{ID: "run", Owner: "ann", Thread: "a", Box: r.Open("ann", "a").Info().ID, Conversation: defaultName, Status: string(Running)}
	j := journal.New(r.Store, record)
	must(t, j.Write(func(s *journal.Step) {
		s.Usage.Input = 42
		s.Add(model.Message{Role: model.RoleUser, Text: "task"})
		s.Add(model.Message{Role: model.RoleAssistant, ToolCalls: []model.ToolCall{{ID: "done"}, {ID: "begun"}, {ID: "next"}}})
		s.Log(Event{Type: RunStarted}, Event{Type: ToolStarted, Call: "done"})
	}))
	must(t, j.Answer("done", journal.Result{Output: "its result"}))
	must(t, j.Log(Event{Type: ToolStarted, Call: "begun"}))

	for range 2 { // the second time finds nothing to do
		r.restart()
	}
	settled := journal.New(r.Store, record)
	must(t, settled.Load(t.Context()))
	_, messages := settled.Current()
	for i, want := range []string{"its result", "outcome is unknown", "call was not run"} {
		if got := messages[2+i].Text; !strings.Contains(got, want) {
			t.Errorf("result %d is %q", i, got)
		}
	}
	events, err := settled.Feed.Page(t.Context(), 4, 100)
	must(t, err)
	var got []string
	for _, event := range events {
		got = append(got, fmt.Sprint(event.Type, " ", event.Call, event.Status, " ", event.Usage.Input))
	}
	if want := "tool.finished begun 42, run.finished failed 42"; strings.Join(got, ", ") != want {
		t.Errorf("the log ends in %q", got)
	}
}

func TestRecordWithoutChoicesStandsForWhatItUsed(t *testing.T) {
	r := &Run{config: &config.Config{Agents: map[string]config.Agent{"careful": {Model: "small"}}}}
	for used, want := range map[string]string{"small": "", "large": "large"} {
		if got := r.choicesOf(journal.State{Agent: "careful", Model: used, Dir: "/app"}); got != (journal.Choices{Agent: "careful", Model: want, Dir: "/app"}) {
			t.Errorf("after the model %s, the choices are %+v", used, got)
		}
	}
}
