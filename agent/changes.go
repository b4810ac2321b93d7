package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"devgate/devbox"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/text"
)

// markPatience allows for a scan, its sync, and the scans of other runs that come first.
const markPatience = 4 * time.Minute

// mark has the box note its files at a run's "start", before its first call, and what has changed at its "end".
// A start that has had no end stands.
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
	err = box.RunBuiltin(ctx, devbox.Builtin{
		Args: []string{"changes", verb, string(argument)}, Dir: box.Home(), KillOnHangUp: verb != "undo" && verb != "redo", Stdout: stdout,
	})
	exit, failed := errors.AsType[*devbox.BuiltinError](err)
	switch {
	case !failed:
		return err
	case strings.HasPrefix(exit.Reason, "unknown request"):
		return errorf(CodeFailed, "this box runs an older guest, without %s; `box stop` it, and try again", verb)
	case exit.Reason != "":
		return errorf(CodeFailed, "%s", printable.Line(text.Cut(exit.Reason, 4<<10)))
	}
	return errorf(CodeBoxFailed, "the box's recorder was ended (status %d); the box may be out of memory or processes", exit.Code)
}
