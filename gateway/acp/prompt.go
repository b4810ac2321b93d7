package acp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/agent"
	"devgate/internal/printable"
)

// Prompt is one run. ctx ends at session/cancel, and when the editor goes away.
func (s *server) Prompt(ctx context.Context, request sdk.PromptRequest) (sdk.PromptResponse, error) {
	session, err := s.session(request.SessionId)
	if err != nil {
		return sdk.PromptResponse{}, err
	}
	task, err := taskOf(request.Prompt)
	if err != nil {
		return sdk.PromptResponse{}, err
	}
	if err := s.config.Authorize(ctx); err != nil {
		return sdk.PromptResponse{}, sdk.NewRequestError(codeInternalError, err.Error(), nil)
	}
	run, err := s.config.Runner.Start(ctx, agent.Request{
		Ref: s.config.Ref, Key: s.config.Key, Task: task, Dir: session.dir, DirIsHint: true, Progress: s.stderr,
	})
	if failure, ok := errors.AsType[*agent.Error](err); ok {
		return respond(ctx, failure)
	}
	if err != nil {
		return sdk.PromptResponse{}, err
	}
	s.config.Log.Debug("prompt from an editor", "run", run.ID(), "session", request.SessionId)
	leave := func() { run.Cancel("the editor stopped it") }
	defer leave()
	defer context.AfterFunc(ctx, leave)()
	// The protocol has a cancelled prompt send its last updates before its response.
	following := context.WithoutCancel(ctx)
	var view view
	last, err := run.Follow(following, func(event agent.Event) error {
		if event.Type == agent.Retrying {
			fmt.Fprintf(s.stderr, "devgate: %s\n", printable.Line(event.Text))
		}
		update, ok := view.update(event)
		if !ok {
			return nil
		}
		return s.conn.SessionUpdate(following, sdk.SessionNotification{SessionId: request.SessionId, Update: update})
	})
	if err != nil {
		return sdk.PromptResponse{}, err
	}
	return respond(ctx, last.Error)
}

func respond(ctx context.Context, failure *agent.Error) (sdk.PromptResponse, error) {
	switch {
	case ctx.Err() != nil:
		return sdk.PromptResponse{StopReason: sdk.StopReasonCancelled}, nil
	case failure == nil:
		return sdk.PromptResponse{StopReason: sdk.StopReasonEndTurn}, nil
	case failure.Code == agent.CodeMaxTurns:
		return sdk.PromptResponse{StopReason: sdk.StopReasonMaxTurnRequests}, nil
	case failure.Code == agent.CodeMaxTokens:
		return sdk.PromptResponse{StopReason: sdk.StopReasonMaxTokens}, nil
	case failure.Code == agent.CodeUsage:
		return sdk.PromptResponse{}, invalid("%v", failure)
	}
	return sdk.PromptResponse{}, sdk.NewRequestError(codeInternalError, printable.Text(failure.Message),
		map[string]agent.Code{"code": failure.Code})
}

// taskOf joins a prompt's text, names its resources where they stand, and attaches those that came with their text.
func taskOf(blocks []sdk.ContentBlock) (string, error) {
	var task, attachments strings.Builder
	for i, block := range blocks {
		switch {
		case block.Text != nil:
			if i > 0 && blocks[i-1].Text != nil {
				task.WriteString("\n")
			}
			task.WriteString(block.Text.Text)
		case block.ResourceLink != nil:
			fmt.Fprintf(&task, "[%s](%s)", block.ResourceLink.Name, block.ResourceLink.Uri)
		case block.Resource != nil && block.Resource.Resource.TextResourceContents != nil:
			resource := block.Resource.Resource.TextResourceContents
			fmt.Fprintf(&task, "<%s>", resource.Uri)
			attachments.WriteString(agent.Attach("", resource.Uri, resource.Text))
		default:
			return "", invalid("a prompt can hold text, links and text files; put other files in the box with sftp")
		}
	}
	return task.String() + attachments.String(), nil
}

// view turns one run's events into session updates.
type view struct {
	// midMessage means that the editor has text of a message that has not ended.
	midMessage bool
}

func (v *view) update(event agent.Event) (sdk.SessionUpdate, bool) {
	midMessage := v.midMessage
	v.midMessage = event.Type == agent.MessageDelta
	switch event.Type {
	case agent.MessageDelta:
		return sdk.UpdateAgentMessageText(event.Text), true
	case agent.Retrying:
		// The protocol cannot take text back.
		return sdk.UpdateAgentMessageText("\n\n[The model's reply broke off, and starts again.]\n\n"), midMessage
	case agent.ToolStarted:
		return sdk.StartToolCall(sdk.ToolCallId(event.Call), printable.Line(event.Title), sdk.WithStartKind(sdk.ToolKind(event.Kind)),
			sdk.WithStartStatus(sdk.ToolCallStatusInProgress), sdk.WithStartRawInput(event.Arguments)), true
	case agent.ToolFinished:
		status := sdk.ToolCallStatusCompleted
		if event.Failed {
			status = sdk.ToolCallStatusFailed
		}
		return sdk.UpdateToolCall(sdk.ToolCallId(event.Call), sdk.WithUpdateStatus(status),
			sdk.WithUpdateContent([]sdk.ToolCallContent{sdk.ToolContent(sdk.TextBlock(fenced(event.Output)))})), true
	default:
		return sdk.SessionUpdate{}, false
	}
}

// fenced keeps an editor from rendering a box's output as Markdown, with its links and images.
func fenced(text string) string {
	longest, run := 2, 0
	for _, r := range text {
		if run++; r != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	fence := strings.Repeat("`", longest+1)
	return fence + "\n" + strings.TrimSuffix(text, "\n") + "\n" + fence
}
