package agent

import (
	"maps"
	"strings"
)

// branch returns the journal of the subagent that a call starts. It shares the run's log and state.
func (j *journal) branch(call, agent string) *journal {
	// No conversation that a user names has a slash.
	return &journal{ledger: j.ledger, conversation: j.record.Conversation + "/" + j.record.ID + "/" + call, scope: call + "/", agent: agent}
}

// dropBranch forgets a subagent's conversation. Should that fail, the next run does it.
func (j *journal) dropBranch() {
	_ = j.write(func(s *step) {
		s.keep, s.Branches = 0, maps.Clone(s.Branches)
		delete(s.Branches, j.scope)
	})
}

// mark sets apart what a subagent adds to the log, and keeps it from moving the place of the run's own task.
func (j *journal) mark(s *step) {
	s.TaskAt = j.state.TaskAt
	for i := range s.events {
		s.events[i].Agent, s.events[i].Parent, s.events[i].Final = j.agent, strings.TrimSuffix(j.scope, "/"), false
	}
}

// countTurn counts a reply of the model's against the run, and against the subagent if it is one's.
func (s *step) countTurn() {
	s.Turns++
	s.Allowance.Turns++
	if s.scope != "" {
		turns := map[string]int{}
		maps.Copy(turns, s.Branches)
		turns[s.scope]++
		s.Branches = turns
	}
}
