package agent

import (
	"bytes"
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

// guestRequest is work for the guest's program "tool". It must be safe to repeat.
type guestRequest struct {
	name string
	body any
	// contents follow the body.
	contents []string
}

// askGuest has the work done as the acting user. What goes wrong in that program is the model's to deal with.
func (w *workspace) askGuest(ctx context.Context, request guestRequest, reply any) error {
	var body bytes.Buffer
	if err := wire.Send(&body, request.body); err != nil {
		return err
	}
	return w.retry(ctx, func() error {
		limited, cancel := context.WithTimeout(ctx, guestPatience)
		defer cancel()
		// A commit that was killed could not tidy up or take its changes back.
		process, err := w.box.Start(limited, devbox.Command{Builtin: []string{"tool", request.name}, KillOnHangUp: request.name != wire.ToolCommit})
		if err != nil {
			return err
		}
		context.AfterFunc(limited, func() { _ = process.Close() })
		// A write fails when the program or the link has ended, and then Wait says why.
		_, _ = process.Write(body.Bytes())
		for _, content := range request.contents {
			_, _ = io.Copy(process, io.LimitReader(strings.NewReader(content), int64(len(content)))) // in pieces, without a second copy
		}
		_ = process.CloseWrite()
		var stdout, stderr guestOutput
		exit, err := process.Wait(devbox.Output{Stdout: &stdout, Stderr: &stderr})
		reason, explained := strings.CutPrefix(strings.TrimSpace(string(stderr)), wire.GuestName+": ")
		switch {
		case err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) && ctx.Err() == nil:
			reason = fmt.Sprintf("the box gave no answer in %v, so the outcome is unknown", guestPatience)
		case err != nil:
			return err
		case exit.Code == 0 && wire.Receive(bytes.NewReader(stdout), reply) == nil:
			return nil
		case !explained:
			reason = fmt.Sprintf("the tool ended without an answer (status %d); the box may be out of memory or processes", exit.Code)
		}
		return &wire.Error{Message: reason}
	})
}

type guestOutput []byte

func (o *guestOutput) Write(p []byte) (int, error) {
	if len(*o)+len(p) > maxGuestReply {
		return 0, &wire.Error{Message: "the box's answer is too long"}
	}
	*o = append(*o, p...)
	return len(p), nil
}
