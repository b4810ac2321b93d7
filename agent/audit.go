package agent

import (
	"context"
	"log/slog"

	"devgate/agent/model"
)

// auditPart writes each call to the audit log before it runs.
func (a *role) auditPart() part {
	return part{gate: func(_ context.Context, call *model.ToolCall, _ action) error {
		a.audit().Info("tool", "agent", a.name, "call", call.ID, "name", call.Name, "arguments", call.Arguments)
		return nil
	}}
}

func (r *Run) audit() *slog.Logger {
	box := ""
	if r.workspace != nil {
		box = r.workspace.box.Info().ID
	}
	return r.runner.config.Audit.With("owner", r.conversation.Owner, "key", r.request.Key, "thread", r.conversation.Thread, "box", box, "run", r.id)
}
