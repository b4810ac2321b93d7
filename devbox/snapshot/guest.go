package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"devgate/devbox"
	"devgate/internal/box/changes"
	"devgate/internal/link/archive"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/sink"
)

// patience is how long a transfer may stand still. It allows for the sync of a large workspace.
const patience = 10 * time.Minute

var (
	errStalled = errors.New("the box has moved no data for ten minutes; stop it, and try again")
	errEnded   = errors.New("the box's program has ended")
)

// program is the guest's pack or unpack, running in a box.
type program struct {
	process *devbox.Process
	ctx     context.Context
	cancel  context.CancelCauseFunc
	stall   *time.Timer
	// stderr is the end of what it has said.
	stderr *sink.Buffer
}

// start runs a program as root, if the box has one. The caller must cancel it.
func start(ctx context.Context, box *devbox.Box, name string) (*program, error) {
	command := devbox.Command{Builtin: []string{name}, KillOnHangUp: true}
	root, manyUsers := box.Root()
	if manyUsers {
		command.Builtin = append(command.Builtin, "-user="+box.User())
	}
	for path, entry := range box.Template().Workspace {
		if entry.Bind != "" {
			command.Builtin = append(command.Builtin, "-bind="+path)
		}
	}
	for _, pattern := range box.Template().SnapshotExclude {
		command.Builtin = append(command.Builtin, "-exclude="+pattern)
	}
	// A snapshot carries no runs, so their records would be dead weight, with old copies of deleted files.
	command.Builtin = append(command.Builtin, "-exclude=/"+changes.OwnFolder, "-exclude=/"+changes.SharedFolder)
	p := &program{stderr: sink.Tail(4 << 10)}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	p.stall = time.AfterFunc(patience, func() { p.cancel(errStalled) })
	context.AfterFunc(p.ctx, func() { p.stall.Stop() })
	var err error
	if p.process, err = root.Start(p.ctx, command); err != nil {
		p.cancel(err)
		return nil, err
	}
	context.AfterFunc(p.ctx, func() { _ = p.process.Close() })
	return p, nil
}

// watched is a writer whose use shows that the program has not stalled.
type watched struct {
	p *program
	w io.Writer
}

func (w watched) Write(data []byte) (int, error) {
	if w.p.ctx.Err() != nil {
		return 0, context.Cause(w.p.ctx)
	}
	w.p.stall.Reset(patience)
	return w.w.Write(data)
}

// wait returns why the program failed, or else adds what it said to the notices.
func (p *program) wait(stdout io.Writer, said *notices) error {
	exit, err := p.process.Wait(devbox.Output{Stdout: stdout, Stderr: p.stderr})
	if err != nil {
		return cmp.Or(context.Cause(p.ctx), err)
	}
	lines := strings.FieldsFunc(p.stderr.String(), func(r rune) bool { return r == '\n' })
	if exit.Code == 0 {
		said.add(lines)
		return nil
	}
	if len(lines) > 0 {
		if reason, ok := strings.CutPrefix(lines[len(lines)-1], wire.GuestName+": "); ok {
			return failure(nil, "%s", printable.Line(reason))
		}
	}
	return fmt.Errorf("the box's archiver was ended (status %d); the box may be out of memory or processes", exit.Code)
}

// pack writes a box's workspace as an archive that has been checked.
func (s *Service) pack(ctx context.Context, box *devbox.Box, to io.Writer, said *notices) (archive.Totals, error) {
	p, err := start(ctx, box, "pack")
	if err != nil {
		return archive.Totals{}, err
	}
	defer p.cancel(nil)
	output, input := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- p.wait(watched{p, input}, said)
		_ = input.Close()
	}()
	totals, err := archive.Copy(to, output, s.limits)
	_ = output.Close() // whatever follows the archive's end is an error
	if err != nil && !errors.Is(err, archive.ErrCutShort) {
		p.cancel(err)
		<-ended
		return totals, failure(nil, "cannot copy the workspace: %v; snapshot_exclude leaves files out", err)
	}
	// An archive that is cut short has its reason in the program's end.
	return totals, cmp.Or(<-ended, err)
}

// unpack fills a new workspace from the archive that write writes.
func unpack(ctx context.Context, box *devbox.Box, said *notices, write func(context.Context, io.Writer) error) error {
	p, err := start(ctx, box, "unpack")
	if err != nil {
		return err
	}
	defer p.cancel(nil)
	ended := make(chan error, 1)
	go func() {
		err := p.wait(nil, said)
		if err != nil {
			p.cancel(errEnded) // the guest would take the rest of the input, and drop it
		}
		ended <- err
	}()
	input := &meter{w: watched{p, p.process}}
	if err := write(p.ctx, input); err != nil && input.err == nil && p.ctx.Err() == nil {
		p.cancel(err)
		<-ended
		return err
	} else if err != nil {
		// The box's side failed first, and its end has the reason.
		_ = p.process.CloseWrite()
		return cmp.Or(<-ended, err)
	}
	_ = p.process.CloseWrite()
	return <-ended
}

// notices holds what guests have said until the work has succeeded. That work can outlast whoever asked for it.
type notices struct {
	mu    sync.Mutex
	lines []string
}

func (n *notices) add(lines []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lines = append(n.lines, lines...)
}

func (n *notices) writeTo(w io.Writer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w == nil {
		return
	}
	for _, line := range n.lines {
		fmt.Fprintf(w, "devgate: %s\n", printable.Line(line))
	}
}
