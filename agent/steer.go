package agent

import (
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"devgate/agent/internal/ending"
	"devgate/agent/internal/journal"
	"devgate/agent/model"
	"devgate/internal/config"
)

// steer has the model told text before its next reply. A run that takes it does not complete before that.
func (r *Run) steer(text string) error {
	if strings.TrimSpace(text) == "" || !utf8.ValidString(text) {
		return ending.Errorf(CodeUsage, "say in UTF-8 text what the agent is to be told")
	}
	text, err := r.screen(text)
	if err != nil && r.ctx.Err() == nil {
		return err
	}
	r.steering.Lock()
	defer r.steering.Unlock()
	state := r.journal.State()
	switch {
	case r.sealed || err != nil:
		return hasEnded(r.id)
	case len(strings.Join(state.Inbox, ""))+len(text) > MaxInstructions:
		return ending.Errorf(CodeUsage, "a run takes %v of text between two replies; put the material in the box as a file, and name that",
			config.Size(MaxInstructions))
	}
	return r.journal.Write(func(s *journal.Step) { s.Inbox = append(slices.Clip(s.Inbox), text) })
}

func hasEnded(id string) error {
	return ending.Errorf(CodeRefused, "run %s has ended; `run` continues its conversation", id)
}

func (r *Run) seal() {
	r.steering.Lock()
	defer r.steering.Unlock()
	r.sealed = true
}

// steeringPart must be the last to review, because it takes no more text once it has let an answer pass.
func (r *Run) steeringPart() part {
	return part{
		beforeAsk: func(context.Context, *loop) error { return r.deliver() },
		review: func(context.Context, *string) (bool, error) {
			r.steering.Lock()
			defer r.steering.Unlock()
			r.sealed = len(r.journal.State().Inbox) == 0
			return r.sealed, r.deliver()
		},
	}
}

func (r *Run) deliver() error {
	if len(r.journal.State().Inbox) == 0 {
		return nil
	}
	return r.journal.Write(func(s *journal.Step) {
		for _, text := range s.Inbox {
			s.Add(model.Message{Role: model.RoleUser, Text: text})
			s.Log(Event{Type: Steered, Text: text})
		}
		s.Inbox = nil
	})
}
