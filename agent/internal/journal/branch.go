package journal

import (
	"maps"
	"strings"
)

// Branch returns the journal of the subagent that a call starts. It shares the run's log and state.
func (j *Journal) Branch(call, agent string) *Journal {
	// No conversation that a user names has a slash.
	return &Journal{ledger: j.ledger, conversation: j.record.Conversation + "/" + j.record.ID + "/" + call, Scope: call + "/", agent: agent}
}

// DropBranch forgets a subagent's conversation. Should that fail, the next run does it.
func (j *Journal) DropBranch() {
	_ = j.Write(func(s *Step) {
		s.Keep, s.Branches = 0, maps.Clone(s.Branches)
		delete(s.Branches, j.Scope)
	})
}

// mark sets apart what a subagent adds to the log, and keeps it from moving the place of the run's own task.
func (j *Journal) mark(s *Step) {
	s.TaskAt = j.state.TaskAt
	for i := range s.events {
		s.events[i].Agent, s.events[i].Parent, s.events[i].Final = j.agent, strings.TrimSuffix(j.Scope, "/"), false
	}
}
