package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"devgate/agent/model"
	"devgate/devbox"
	"devgate/internal/config"
	"devgate/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// beginJournal returns the journal of a run that has just started.
func beginJournal(t *testing.T) *journal {
	t.Helper()
	s, err := store.Open(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	must(t, s.AddResources(t.Context(), store.Resource{ID: "c", Kind: "container"}, store.Resource{ID: "w", Kind: "workspace"}))
	must(t, s.PutBox(t.Context(), store.Box{ID: "box", Container: "c", Workspace: "w"}))
	j := newJournal(s, store.Run{ID: "run", Box: "box", Conversation: defaultName, Status: string(Running)})
	must(t, j.write(func(s *step) {
		s.add(model.Message{Role: model.RoleUser, Text: "task"})
		s.log(Event{Type: RunStarted})
	}))
	return j
}

func TestReaderGetsEachTextOnceHoweverFarBehind(t *testing.T) {
	// The writer takes pace steps for each event that the reader takes, so every interleaving is a fixed one.
	for pace := 1; pace <= 8; pace++ {
		j := beginJournal(t)
		steps := []func(){
			func() { j.feed.extendDraft("a false start") },
			func() { must(t, j.log(Event{Type: Retrying})) },
			func() { j.feed.extendDraft("one ") },
			func() { j.feed.extendDraft("two ") },
			func() { must(t, j.log(Event{Type: Message, Text: "one two three"})) },
			func() { j.feed.extendDraft("fo") },
			func() { must(t, j.log(Event{Type: Message, Text: "four"})) },
			func() { j.feed.close(j.state.lastEvent(nil, "")) },
		}
		var draft, seen string
		_, err := j.feed.follow(t.Context(), 0, func(event Event) error {
			if draft += event.Text; event.Type != MessageDelta {
				if event.Type == Message && draft != event.Text+event.Text {
					return errors.New("the pieces and their message are " + draft)
				}
				draft, seen = "", seen+string(event.Type)+" "
			}
			for i := 0; i < pace && len(steps) > 0; i++ {
				steps[0]()
				steps = steps[1:]
			}
			return nil
		})
		if want := "run.started retrying message message run.finished "; seen != want || err != nil {
			t.Errorf("at pace %d the reader saw %q, %v", pace, seen, err)
		}
	}
}

func TestSettlingAnswersEveryCallAndEndsTheLog(t *testing.T) {
	j := beginJournal(t)
	must(t, j.write(func(s *step) {
		s.Usage.Input = 42
		s.add(model.Message{Role: model.RoleAssistant, ToolCalls: []model.ToolCall{{ID: "done"}, {ID: "begun"}, {ID: "next"}}})
	}))
	must(t, j.log(Event{Type: ToolStarted, Call: "done"}))
	must(t, j.answer("done", result{output: "its result"}))
	must(t, j.log(Event{Type: ToolStarted, Call: "begun"}))

	log, settings := slog.New(slog.DiscardHandler), config.NewLive(&config.Config{})
	boxes := devbox.NewManager(devbox.Config{Store: j.store, Settings: settings, Log: log})
	defer boxes.Close()
	for range 2 { // the second time finds nothing to do
		runner, err := New(t.Context(), Config{Store: j.store, Boxes: boxes, Settings: settings, Log: log})
		must(t, err)
		runner.Close()
	}
	settled := newJournal(j.store, j.record)
	must(t, settled.load(t.Context()))
	for i, want := range []string{"its result", "outcome is unknown", "call was not run"} {
		if got := settled.messages[2+i].Text; !strings.Contains(got, want) {
			t.Errorf("result %d is %q", i, got)
		}
	}
	events, err := settled.feed.page(t.Context(), 4, eventsPerPage)
	must(t, err)
	var got []string
	for _, event := range events {
		got = append(got, fmt.Sprint(event.Type, " ", event.Call, event.Status, " ", event.Usage.Input))
	}
	if want := "tool.finished begun 42, run.finished failed 42"; strings.Join(got, ", ") != want {
		t.Errorf("the log ends in %q", got)
	}
}

func TestEndOfARunWhoseBoxIsGoneSaysSo(t *testing.T) {
	j := beginJournal(t)
	must(t, j.store.DeleteBox(t.Context(), "box"))
	if err := j.finish(nil, "done"); !errors.Is(err, errRemoved) {
		t.Errorf("the error is %v", err)
	}
}

func TestConversationsNewestRunOutlastsThoseOfOthers(t *testing.T) {
	j := beginJournal(t)
	must(t, j.finish(nil, "done"))
	for i := range 1002 {
		run := store.Run{ID: fmt.Sprint(i), Box: "box", Conversation: "busy", Status: string(Completed), State: []byte("{}")}
		must(t, j.store.RecordStep(t.Context(), run, store.Step{Request: []byte("{}")}))
	}
	for id, want := range map[string]error{"run": nil, "1": store.ErrNotFound, "2": nil} {
		if _, err := j.store.Run(t.Context(), "", id); !errors.Is(err, want) {
			t.Errorf("run %s gives %v; want %v", id, err, want)
		}
	}
}

func TestRecordWithoutChoicesStandsForWhatItUsed(t *testing.T) {
	r := &Run{config: &config.Config{Agents: map[string]config.Agent{"careful": {Model: "small"}}}}
	for used, want := range map[string]string{"small": "", "large": "large"} {
		if got := r.choicesOf(state{Agent: "careful", Model: used, Dir: "/app"}); got != (choices{"careful", want, "/app"}) {
			t.Errorf("after the model %s, the choices are %+v", used, got)
		}
	}
}
