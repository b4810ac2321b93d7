package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"devgate/agent/model"
)

const (
	// maxDepth is how many subagents deep work can be passed.
	maxDepth    = 3
	maxHandoffs = 50
)

func (a *role) describeAgents(names []string) string {
	var list strings.Builder
	for _, name := range names {
		fmt.Fprintf(&list, "\n- %s: %s", name, cmp.Or(a.config.Agents[name].Description, "a coding agent"))
	}
	return list.String()
}

type taskArguments struct {
	Agent       string `json:"agent" help:"The subagent's name."`
	Description string `json:"description" help:"The whole task, and what to report. The subagent knows nothing else."`
}

func (a *role) delegationPart() part {
	if len(a.settings.Subagents) == 0 || a.depth == maxDepth {
		return part{}
	}
	task := newTool("task", "Has a subagent do a task in this box, and returns its answer.", a.prepareTask)
	task.granted = true
	return part{
		prompt: "# Subagents\n\nWith task, give a subagent work that is apart from the rest. It shares your files, and sees none of " +
			"this conversation. Tasks in one reply run at the same time.\n" + a.describeAgents(a.settings.Subagents),
		tools: []tool{task},
	}
}

func (a *role) prepareTask(call string, t taskArguments) (action, error) {
	switch {
	case !slices.Contains(a.settings.Subagents, t.Agent):
		return action{}, fmt.Errorf("there is no subagent %.100q; the subagents are: %s", t.Agent, strings.Join(a.settings.Subagents, ", "))
	case strings.TrimSpace(t.Description) == "":
		return action{}, errors.New("description is empty; say what the subagent is to do")
	}
	do := func(ctx context.Context) (result, error) { return a.delegate(ctx, call, t) }
	return action{kind: KindOther, title: "Ask " + t.Agent + ": " + clip(t.Description, 1000), do: do, reattach: do, resumable: true}, nil
}

// errSubagentTurns ends a subagent, and not the run.
var errSubagentTurns = errors.New("the subagent reached its limit of turns without an answer; look at what it did, and give it less at once")

// delegate goes on from wherever the subagent's stored conversation stands.
func (a *role) delegate(ctx context.Context, call string, t taskArguments) (result, error) {
	j := a.journal.branch(call, t.Agent)
	sub, err := a.newRole(t.Agent, "", a.workspace, j, a.guards)
	if err != nil {
		return result{}, err
	}
	sub.depth = a.depth + 1
	if err := j.load(ctx); err != nil {
		return result{}, err
	}
	if _, messages := j.current(); len(messages) == 0 {
		if err := j.write(func(s *step) { s.add(model.Message{Role: model.RoleUser, Text: t.Description}) }); err != nil {
			return result{}, err
		}
	}
	answer, err := sub.work(ctx)
	if isFatal(err) || ctx.Err() != nil {
		return result{}, err
	}
	return result{output: answer, recorded: j.dropBranch}, err
}

// errHandedOver ends an agent's loop, so that the next agent's begins.
var errHandedOver = errors.New("the conversation was handed over")

var notInToolName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

func (a *role) handoffPart() part {
	if len(a.settings.Handoffs) == 0 || a.depth > 0 {
		return part{}
	}
	before, _ := a.journal.current()
	handoffs := func() int {
		state, _ := a.journal.current()
		return len(state.Handoffs)
	}
	p := part{
		prompt: "# Handing over\n\nIf one of these agents suits the task better, pass the conversation to it. It then answers in your place.\n" +
			a.describeAgents(a.settings.Handoffs),
		beforeAsk: func(context.Context, *loop) error {
			if handoffs() > len(before.Handoffs) {
				return errHandedOver
			}
			return nil
		},
	}
	for _, name := range a.settings.Handoffs {
		do := func(context.Context) (result, error) {
			switch {
			case handoffs() > len(before.Handoffs):
				return result{}, errors.New("the conversation has been handed to another agent already")
			case handoffs() == maxHandoffs:
				return result{}, errors.New("the conversation has changed hands too often; finish the task yourself")
			}
			return result{output: "You are now the agent " + name + ". Go on with the task.", with: func(s *step) {
				s.Handoffs = append(slices.Clip(s.Handoffs), name)
			}}, nil
		}
		t := newTool(fmt.Sprintf("%.64s", "transfer_to_"+notInToolName.ReplaceAllString(name, "_")), "Passes the conversation to the agent "+name+".",
			func(string, struct{}) (action, error) {
				return action{kind: KindThink, title: "Hand over to " + name, lane: "handoff", do: do}, nil
			})
		t.granted = true
		p.tools = append(p.tools, t)
	}
	return p
}
