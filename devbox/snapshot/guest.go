package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"devgate/devbox"
	"devgate/internal/link/archive"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/sink"
)

// patience is how long a transfer may stand still. It allows for the sync of a large workspace.
const patience = 10 * time.Minute

var errStalled = errors.New("the box has moved no data for ten minutes; stop it, and try again")

// runArchiver runs the guest's pack or unpack, as root if the box has one. If that succeeds, what it said is added to
// the notices.
func runArchiver(ctx context.Context, box *devbox.Box, name string, stdin func(context.Context, io.Writer) error, stdout io.Writer, said io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(patience, func() { cancel(errStalled) })
	defer stall.Stop()
	// Each write shows that the archiver has not stalled.
	watched := func(w io.Writer) sink.Func {
		return func(data []byte) (int, error) {
			stall.Reset(patience)
			return w.Write(data)
		}
	}
	stderr := sink.Tail(4 << 10)
	builtin := devbox.Builtin{Args: archiverArgs(box, name), KillOnHangUp: true, Stdout: watched(stdout), Stderr: stderr}
	if stdin != nil {
		builtin.Stdin = func(ctx context.Context, w io.Writer) error { return stdin(ctx, watched(w)) }
	}
	root, _ := box.Root()
	err := root.RunBuiltin(ctx, builtin)
	switch ended, ok := errors.AsType[*devbox.BuiltinError](err); {
	case err == nil:
		for line := range strings.FieldsFuncSeq(stderr.String(), func(r rune) bool { return r == '\n' }) {
			fmt.Fprintf(said, "devgate: %s\n", printable.Line(line))
		}
	case ok && ended.Reason != "":
		return failure(nil, "%s", printable.Line(ended.Reason))
	case ok:
		return fmt.Errorf("the box's archiver was ended (status %d); the box may be out of memory or processes", ended.Code)
	}
	return err
}

func archiverArgs(box *devbox.Box, name string) []string {
	args := []string{name}
	if _, manyUsers := box.Root(); manyUsers {
		args = append(args, "-user="+box.User())
	}
	for path, entry := range box.Template().Workspace {
		if entry.Bind != "" {
			args = append(args, "-bind="+path)
		}
	}
	for _, pattern := range box.Template().SnapshotExclude {
		args = append(args, "-exclude="+pattern)
	}
	// A snapshot carries no runs, so their records would be dead weight, with old copies of deleted files.
	return append(args, "-exclude=/"+wire.OwnChangesFolder, "-exclude=/"+wire.SharedChangesFolder)
}

// pack writes a box's workspace as an archive that has been checked.
func (s *Service) pack(ctx context.Context, box *devbox.Box, to io.Writer, said io.Writer) (archive.Totals, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	output, input := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- runArchiver(ctx, box, "pack", nil, input, said)
		_ = input.Close()
	}()
	totals, err := archive.Copy(to, output, s.limits)
	_ = output.Close() // whatever follows the archive's end is an error
	if err != nil && !errors.Is(err, archive.ErrCutShort) {
		cancel()
		<-ended
		return totals, failure(nil, "cannot copy the workspace: %v; snapshot_exclude leaves files out", err)
	}
	// An archive that is cut short has its reason in the program's end.
	return totals, cmp.Or(<-ended, err)
}

// unpack fills a new workspace from the archive that write writes.
func unpack(ctx context.Context, box *devbox.Box, said io.Writer, write func(context.Context, io.Writer) error) error {
	return runArchiver(ctx, box, "unpack", write, io.Discard, said)
}

// newNotices returns what holds the guests' lines until the work has succeeded. That work can outlast whoever asked for it.
func newNotices() *sink.Buffer { return sink.Head(1 << 20) }

func tell(w io.Writer, said *sink.Buffer) {
	if lines := said.String(); w != nil && lines != "" {
		_, _ = io.WriteString(w, lines)
	}
}
