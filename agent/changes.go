package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"devgate/devbox"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/sink"
)

// markPatience allows for a scan, its sync, and the scans of other runs that come first.
const markPatience = 4 * time.Minute

// markStart notes the box's files before a run's first tool call. A start that has had no end stands.
func (w *workspace) markStart(ctx context.Context, run string) error {
	return w.mark(ctx, "start", run)
}

// markEnd notes what has changed since markStart.
func (w *workspace) markEnd(ctx context.Context, run string) error {
	return w.mark(ctx, "end", run)
}

func (w *workspace) mark(ctx context.Context, verb, run string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, markPatience, errorf(CodeBoxFailed, "the box took more than %v", markPatience))
	defer cancel()
	request := changesRequest(w.box, run, w.dir)
	var refusal error
	err := w.retry(ctx, func() (err error) {
		if verb == "start" && request.User != "" {
			if refusal, err = splitRefusal(askChanges(ctx, w.box.As(""), "share", request, nil)); refusal != nil || err != nil {
				return err
			}
		}
		refusal, err = splitRefusal(askChanges(ctx, w.box, verb, request, nil))
		return err
	})
	if err = cmp.Or(err, refusal); err != nil {
		return fmt.Errorf("cannot record the run's %s for `runs diff` and `runs undo`: %w", verb, err)
	}
	return nil
}

// splitRefusal tells the program's own failure from the box's.
func splitRefusal(err error) (refusal, other error) {
	if isFatal(err) {
		return err, nil
	}
	return nil, err
}

func changesRequest(box *devbox.Box, run, dir string) wire.ChangesRequest {
	request := wire.ChangesRequest{Run: run, Dir: dir}
	if box.User() != box.As("").User() {
		request.User = box.User()
	}
	for path, entry := range box.Template().Workspace {
		if entry.Bind != "" {
			request.Binds = append(request.Binds, path)
		}
	}
	return request
}

// askChanges runs the guest's program as the box's acting user. If the program fails, the error is an *Error.
func askChanges(ctx context.Context, box *devbox.Box, verb string, request wire.ChangesRequest, stdout io.Writer) error {
	argument, err := json.Marshal(request)
	if err != nil {
		return err
	}
	// An undo that has begun had better end, whoever hangs up.
	command := devbox.Command{Builtin: []string{"changes", verb, string(argument)}, Dir: box.Home(), KillOnHangUp: verb != "undo" && verb != "redo"}
	process, err := box.Start(ctx, command)
	if err != nil {
		return err
	}
	defer process.Close()
	defer context.AfterFunc(ctx, func() { _ = process.Close() })()
	stderr := sink.Head(4 << 10)
	exit, err := process.Wait(devbox.Output{Stdout: stdout, Stderr: stderr})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if exit.Code == 0 {
		return nil
	}
	if strings.HasPrefix(stderr.String(), wire.GuestName+": unknown request") {
		return errorf(CodeFailed, "this box runs an older guest, without %s; `box stop` it, and try again", verb)
	}
	if reason, ok := strings.CutPrefix(stderr.String(), wire.GuestName+": "); ok {
		return errorf(CodeFailed, "%s", printable.Line(strings.TrimSpace(reason)))
	}
	return errorf(CodeBoxFailed, "the box's recorder was ended (status %d); the box may be out of memory or processes", exit.Code)
}
