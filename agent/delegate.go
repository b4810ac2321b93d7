package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"devgate/agent/internal/ending"
	"devgate/agent/internal/journal"
	"devgate/agent/internal/prose"
	"devgate/agent/internal/tool"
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
	task := tool.New("task", "Has a subagent do a task in this box, and returns its answer.", a.prepareTask)
	task.Granted = true
	return part{
		prompt: "# Subagents\n\nWith task, give a subagent work that is apart from the rest. It shares your files, and sees none of " +
			"this conversation. Tasks in one reply run at the same time.\n" + a.describeAgents(a.settings.Subagents),
		tools: []tool.Tool{task},
	}
}

func (a *role) prepareTask(call string, t taskArguments) (tool.Action, error) {
	switch {
	case !slices.Contains(a.settings.Subagents, t.Agent):
		return tool.Action{}, fmt.Errorf("there is no subagent %.100q; the subagents are: %s", t.Agent, strings.Join(a.settings.Subagents, ", "))
	case strings.TrimSpace(t.Description) == "":
		return tool.Action{}, errors.New("description is empty; say what the subagent is to do")
	}
	do := func(ctx context.Context) (journal.Result, error) { return a.delegate(ctx, call, t) }
	return tool.Action{Kind: journal.KindOther, Title: "Ask " + t.Agent + ": " + prose.Clip(t.Description, 1000), Do: do, Reattach: do, Resumable: true}, nil
}

// errSubagentTurns ends a subagent, and not the run.
var errSubagentTurns = errors.New("the subagent reached its limit of turns without an answer; look at what it did, and give it less at once")

// delegate goes on from wherever the subagent's stored conversation stands.
func (a *role) delegate(ctx context.Context, call string, t taskArguments) (journal.Result, error) {
	j := a.journal.Branch(call, t.Agent)
	sub, err := a.newRole(t.Agent, "", a.workspace, j, a.guards)
	if err != nil {
		return journal.Result{}, err
	}
	sub.depth = a.depth + 1
	if err := j.Load(ctx); err != nil {
		return journal.Result{}, err
	}
	if _, messages := j.Current(); len(messages) == 0 {
		if err := j.Write(func(s *journal.Step) { s.Add(model.Message{Role: model.RoleUser, Text: t.Description}) }); err != nil {
			return journal.Result{}, err
		}
	}
	answer, err := sub.work(ctx)
	if ending.IsFatal(err) || ctx.Err() != nil {
		return journal.Result{}, err
	}
	return journal.Result{Output: answer, Recorded: j.DropBranch}, err
}

// errHandedOver ends an agent's loop, so that the next agent's begins.
var errHandedOver = errors.New("the conversation was handed over")

func (a *role) handoffPart() part {
	if len(a.settings.Handoffs) == 0 || a.depth > 0 {
		return part{}
	}
	handoffs := func() int { return len(a.journal.State().Handoffs) }
	before := handoffs()
	p := part{
		prompt: "# Handing over\n\nIf one of these agents suits the task better, pass the conversation to it. It then answers in your place.\n" +
			a.describeAgents(a.settings.Handoffs),
		beforeAsk: func(context.Context, *loop) error {
			if handoffs() > before {
				return errHandedOver
			}
			return nil
		},
	}
	for _, name := range a.settings.Handoffs {
		do := func(context.Context) (journal.Result, error) {
			switch {
			case handoffs() > before:
				return journal.Result{}, errors.New("the conversation has been handed to another agent already")
			case handoffs() == maxHandoffs:
				return journal.Result{}, errors.New("the conversation has changed hands too often; finish the task yourself")
			}
			return journal.Result{Output: "You are now the agent " + name + ". Go on with the task.", With: func(s *journal.Step) {
				s.Handoffs = append(slices.Clip(s.Handoffs), name)
			}}, nil
		}
		t := tool.New(fmt.Sprintf("%.64s", "transfer_to_"+tool.Name(name)), "Passes the conversation to the agent "+name+".",
			func(string, struct{}) (tool.Action, error) {
				return tool.Action{Kind: journal.KindThink, Title: "Hand over to " + name, Lane: "handoff", Do: do}, nil
			})
		t.Granted = true
		p.tools = append(p.tools, t)
	}
	return p
}
