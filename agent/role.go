package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"devgate/internal/config"
)

// role is one agent at work in a run: the one that was asked, one that it has handed over to, or a subagent.
type role struct {
	*Run
	name      string
	settings  config.Agent
	modelName string
	model     config.Model
	// workspace acts as the agent's user, and journal has its conversation.
	workspace *workspace
	journal   *journal
	// guards are the agents whose approvals and hooks apply: itself, and all through which the work came to it.
	guards []config.Agent
	// depth is 0 for the agent that talks to the user.
	depth int
}

// newRole returns an agent that works in w. Unless modelName is given, it has its own model.
func (r *Run) newRole(name, modelName string, w *workspace, j *journal, guards []config.Agent) (*role, error) {
	settings, ok := r.config.Agents[name]
	if !ok {
		return nil, notFound("agent", name, r.config.Agents)
	}
	modelName = cmp.Or(modelName, settings.Model)
	if err := checkModel(r.config.Models, modelName); err != nil {
		return nil, err
	}
	own := *w
	if settings.RunAs != "" {
		own.box = w.box.As(settings.RunAs)
	}
	return &role{
		Run: r, name: name, settings: settings, modelName: modelName, model: r.config.Models[modelName],
		workspace: &own, journal: j, guards: append(slices.Clip(guards), settings),
	}, nil
}

// leadingRole returns the agent that has the conversation now.
func (r *Run) leadingRole() (*role, error) {
	state, _ := r.journal.current()
	a, err := r.newRole(r.request.Agent, r.request.Model, r.workspace, r.journal, nil)
	for _, name := range state.Handoffs {
		if err == nil {
			a, err = r.newRole(name, "", a.workspace, r.journal, a.guards)
		}
	}
	return a, err
}

// parts lists what the agent can do and is told, in an order that keeps the start of the prompt the same.
func (a *role) parts(ctx context.Context) []part {
	settings := a.settings
	settings.Instructions = strings.TrimSpace(settings.Instructions + "\n\n" + a.request.Instructions)
	parts := []part{
		instructionsPart(settings),
		shellPart(a.shell()),
		filesPart(a.workspace),
		planPart(),
		a.hostFilesPart(),
		a.mcpPart(ctx),
		a.delegationPart(),
		a.handoffPart(),
		a.skillsPart(ctx),
		a.memoryPart(ctx),
		a.environmentPart(ctx),
		a.limitsPart(),
		// A person approves what the hooks have made of a call, and nothing is touched before that.
		a.hooksPart(),
		a.approvalPart(),
		a.changesPart(),
		a.auditPart(),
	}
	if a.depth == 0 {
		parts = append(parts, lentTerminalPart(a.request.Terminal), a.schemaPart(), a.checkPart(), a.steeringPart())
	}
	return append(parts, a.compactionPart())
}

func (a *role) shell() shell {
	s := shell{workspace: a.workspace, maxOutput: a.window() / 4}
	if a.depth == 0 {
		s.lent = a.request.Terminal
	}
	return s
}

// work runs the agent until it answers.
func (a *role) work(ctx context.Context) (answer string, err error) {
	parts := a.parts(ctx)
	answer, err = newLoop(a, parts).run(ctx)
	for _, p := range parts {
		if p.end != nil {
			p.end(err)
		}
	}
	return answer, err
}

// converse has one agent after another work, until one answers.
func (r *Run) converse(ctx context.Context) (string, error) {
	for {
		a, err := r.leadingRole()
		if err != nil {
			return "", err
		}
		if answer, err := a.work(ctx); !errors.Is(err, errHandedOver) {
			return answer, err
		}
	}
}
