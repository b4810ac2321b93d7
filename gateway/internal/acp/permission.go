package acp

import (
	"bytes"
	"context"
	"encoding/json"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/agent"
	"devgate/internal/printable"
)

// askPermission has the editor decide on a call. An editor that cannot, denies it.
func (s *server) askPermission(ctx context.Context, id sdk.SessionId, run *agent.Run, event agent.Event) {
	var arguments bytes.Buffer
	_ = json.Indent(&arguments, event.Arguments, "", "  ") // an event's are JSON
	response, err := s.conn.RequestPermission(ctx, sdk.RequestPermissionRequest{
		SessionId: id,
		ToolCall: sdk.ToolCallUpdate{
			ToolCallId: sdk.ToolCallId(event.Call), Title: sdk.PatchSet(title(event)), Kind: sdk.PatchSet(sdk.ToolKind(event.Kind)),
			RawInput: sdk.PatchSet(event.Arguments),
			// The title may be cut short, and not every editor shows the input.
			Content: sdk.PatchSet([]sdk.ToolCallContent{sdk.ToolContent(sdk.TextBlock(fenced(printable.JSON(arguments.String()))))}),
		},
		Options: []sdk.PermissionOption{
			{OptionId: "allow", Kind: sdk.PermissionOptionKindAllowOnce, Name: "Allow"},
			{OptionId: "always", Kind: sdk.PermissionOptionKindAllowAlways, Name: "Always, for this run: " + printable.Line(event.Text)},
			{OptionId: "deny", Kind: sdk.PermissionOptionKindRejectOnce, Name: "Deny"},
		},
	})
	decision := agent.Decision{Call: event.Call}
	switch chosen := response.Outcome.Selected; {
	case ctx.Err() != nil:
		return
	case err == nil && response.Outcome.Cancelled != nil:
		run.Cancel("the editor stopped it")
		return
	case err == nil && chosen != nil:
		decision.Always = chosen.OptionId == "always"
		decision.Allow = decision.Always || chosen.OptionId == "allow"
	}
	// It fails if `runs approve` came first. Should the store have failed, the run must not wait for ever.
	if err := run.Decide(decision); err != nil && !agent.IsRefusal(err) {
		run.Cancel(err.Error())
	}
}
