package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"devgate/devbox"
	"devgate/internal/link/wire"
)

const (
	// maxGuestReply is well above what an honest guest says.
	maxGuestReply = 256 << 10
	guestPatience = 2 * time.Minute
)

// AskGuest has the guest's program "tool" do work that is safe to repeat, as the acting user. contents follow the request.
func (w *Workspace) AskGuest(ctx context.Context, name string, request, reply any, contents ...string) error {
	var body bytes.Buffer
	if err := wire.Send(&body, request); err != nil {
		return err
	}
	// A commit that was killed could not tidy up or take its changes back.
	program := devbox.Builtin{Args: []string{"tool", name}, KillOnHangUp: name != wire.ToolCommit}
	program.Stdin = func(_ context.Context, stdin io.Writer) error {
		_, err := stdin.Write(body.Bytes())
		for _, content := range contents {
			if err == nil {
				_, err = io.Copy(stdin, io.LimitReader(strings.NewReader(content), int64(len(content)))) // in pieces, without a second copy
			}
		}
		return err
	}
	const unanswered = "the tool ended without an answer (status %d); the box may be out of memory or processes"
	late := fmt.Sprintf("the box gave no answer in %v, so the outcome is unknown", guestPatience)
	return w.retry(ctx, func() error {
		var stdout guestOutput
		program.Stdout = &stdout
		err := w.runTool(ctx, program, guestPatience, late, unanswered)
		if err == nil && wire.Receive(bytes.NewReader(stdout), reply) != nil {
			return &wire.Error{Message: fmt.Sprintf(unanswered, 0)}
		}
		return err
	})
}

// runTool makes what goes wrong in the program a refusal, which is the model's to deal with. Its message is late once
// patience has passed, and unexplained with the status if the program gives no reason.
func (w *Workspace) runTool(ctx context.Context, program devbox.Builtin, patience time.Duration, late, unexplained string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, &wire.Error{Message: late})
	defer cancel()
	err := w.Box.RunBuiltin(ctx, program)
	if exit, ok := errors.AsType[*devbox.BuiltinError](err); ok {
		return &wire.Error{Message: cmp.Or(exit.Reason, fmt.Sprintf(unexplained, exit.Code))}
	}
	return err
}

type guestOutput []byte

func (o *guestOutput) Write(p []byte) (int, error) {
	if len(*o)+len(p) > maxGuestReply {
		return 0, &wire.Error{Message: "the box's answer is too long"}
	}
	*o = append(*o, p...)
	return len(p), nil
}
