package agent

import (
	"log/slog"

	"devgate/internal/model"
)

// auditPart writes each call to the audit log before it runs.
func (r *Run) auditPart() part {
	return part{beforeCall: func(call model.ToolCall) {
		r.audit().Info("tool", "call", call.ID, "name", call.Name, "arguments", call.Arguments)
	}}
}

func (r *Run) audit() *slog.Logger {
	box := ""
	if r.workspace != nil {
		box = r.workspace.box.Info().ID
	}
	return r.runner.config.Audit.With("owner", r.conversation.Owner, "key", r.request.Key, "thread", r.conversation.Thread, "box", box, "run", r.id)
}
