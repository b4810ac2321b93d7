package journal

import (
	"errors"
	"fmt"
	"testing"

	"devgate/agent/internal/ending"
	"devgate/agent/model"
	"devgate/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// beginJournal returns the journal of a run that has just started.
func beginJournal(t *testing.T) *Journal {
	t.Helper()
	s, err := store.Open(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	must(t, s.AddResources(t.Context(), store.Resource{ID: "c", Kind: "container"}, store.Resource{ID: "w", Kind: "workspace"}))
	must(t, s.PutBox(t.Context(), store.Box{ID: "box", Container: "c", Workspace: "w"}))
	j := New(s, store.Run{ID: "run", Box: "box", Conversation: "default", Status: string(ending.Running)})
	must(t, j.Write(func(s *Step) {
		s.Add(model.Message{Role: model.RoleUser, Text: "task"})
		s.Log(Event{Type: RunStarted})
	}))
	return j
}

func TestReaderGetsEachTextOnceHoweverFarBehind(t *testing.T) {
	// The writer takes pace steps for each event that the reader takes, so every interleaving is a fixed one.
	for pace := 1; pace <= 8; pace++ {
		j := beginJournal(t)
		steps := []func(){
			func() { j.Feed.ExtendDraft("a false start") },
			func() { must(t, j.Log(Event{Type: Retrying})) },
			func() { j.Feed.ExtendDraft("one ") },
			func() { j.Feed.ExtendDraft("two ") },
			func() { must(t, j.Log(Event{Type: Message, Text: "one two three"})) },
			func() { j.Feed.ExtendDraft("fo") },
			func() { must(t, j.Log(Event{Type: Message, Text: "four"})) },
			func() { j.Feed.Close(j.state.LastEvent(nil, "")) },
		}
		var draft, seen string
		_, err := j.Feed.Follow(t.Context(), 0, func(event Event) error {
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

func TestEndOfARunWhoseBoxIsGoneSaysSo(t *testing.T) {
	j := beginJournal(t)
	must(t, j.store.DeleteBox(t.Context(), "box"))
	if err := j.Finish(nil, "done"); !errors.Is(err, ending.ErrRemoved) {
		t.Errorf("the error is %v", err)
	}
}

func TestConversationsNewestRunOutlastsThoseOfOthers(t *testing.T) {
	j := beginJournal(t)
	must(t, j.Finish(nil, "done"))
	for i := range 1002 {
		run := store.Run{ID: fmt.Sprint(i), Box: "box", Conversation: "busy", Status: string(ending.Completed), State: []byte("{}")}
		must(t, j.store.RecordStep(t.Context(), run, store.Step{Request: []byte("{}")}))
	}
	for id, want := range map[string]error{"run": nil, "1": store.ErrNotFound, "2": nil} {
		if _, err := j.store.Run(t.Context(), "", id); !errors.Is(err, want) {
			t.Errorf("run %s gives %v; want %v", id, err, want)
		}
	}
}
