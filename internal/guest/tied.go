//go:build linux

package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"devgate/internal/unixsock"
	"devgate/internal/wire"
)

const (
	// settle is how long an exit waits for the end of output, which a child that holds the pipes can put off.
	settle = 100 * time.Millisecond
	// linger is how long input that came before a hang-up may take to be read.
	linger = 5 * time.Second
)

// runTied serves wire.OpStart.
func (g *guest) runTied(ctx context.Context, x *wire.Exchange, command wire.Command) error {
	p, err := g.spawn(x.User, command, layout{})
	if err != nil {
		return err
	}
	p.serveTied(ctx, x, command)
	return nil
}

// runOnLane serves wire.OpStartOnLane.
func (g *guest) runOnLane(ctx context.Context, x *wire.Exchange, request wire.LaneCommand) error {
	lane, err := g.dialLane(request)
	if err != nil {
		return fmt.Errorf("%w: %s", errors.ErrUnsupported, err.Error())
	}
	p, err := g.spawn(x.User, request.Command, layout{lane: lane})
	if _ = lane.Close(); err != nil {
		return err
	}
	p.serveTied(ctx, x, request.Command)
	return nil
}

func (g *guest) dialLane(request wire.LaneCommand) (*os.File, error) {
	conn, err := unixsock.Dial(filepath.Join(filepath.Dir(g.socket), request.Socket))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, request.Key); err != nil {
		return nil, err
	}
	lane, err := conn.File()
	if err == nil {
		_ = unix.SetNonblock(int(lane.Fd()), false) // as a program expects its stdin to be
	}
	return lane, err
}

func (p *process) serveTied(ctx context.Context, x *wire.Exchange, command wire.Command) {
	defer p.hangUp()
	x.OnControl(p.control)
	_ = x.Reply(wire.None{}) // if the stream is gone, ctx ends too
	if p.stdin != nil {
		go p.feed(x)
	}

	out := &lockedWriter{w: x}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		var pumps sync.WaitGroup
		if p.stderr != nil {
			pumps.Go(func() { p.pump(out, wire.FrameStderr, p.stderr) })
		}
		if p.stdout != nil {
			p.pump(out, wire.FrameStdout, p.stdout)
		}
		pumps.Wait()
	}()
	if !p.reportEnd(ctx, out, drained) && command.KillOnHangUp {
		_ = p.killFamily()
	}
}

// reportEnd sends the exit, then the end of output, and reports whether it sent both. The order matters: a client
// that has had EOF may close its channel, and x/crypto/ssh then closes ours at once, before the status.
func (p *process) reportEnd(ctx context.Context, out io.Writer, drained <-chan struct{}) bool {
	await := func(event <-chan struct{}, timeout <-chan time.Time) bool {
		select {
		case <-event:
			return true
		case <-timeout:
		case <-ctx.Done():
		}
		return false
	}
	if !await(p.exited, nil) {
		return false
	}
	if p.terminal {
		await(drained, nil)
	} else {
		_ = p.stdin.Close()
		await(drained, time.After(settle))
	}
	p.explainKill(out)
	return wire.SendExit(out, p.exit) == nil && await(drained, nil) && wire.SendEnd(out) == nil
}

func (p *process) pump(out io.Writer, kind wire.FrameKind, from *os.File) {
	frame := wire.NewFrame()
	defer frame.Release()
	p.readOutput(from, frame.Payload(), func(n int) error { return frame.Send(out, kind, n) })
}

// feed copies input to the process, and drops what it will not read.
func (p *process) feed(input io.Reader) {
	if copyData(p.stdin, input) != nil {
		_, _ = io.Copy(io.Discard, input)
	}
	// A terminal has no end of input, and closing it would hang up.
	if !p.terminal {
		_ = p.stdin.Close()
	}
}

// hangUp does what the end of an sshd session does. feed closes a pipe's input, once it has delivered the rest.
func (p *process) hangUp() {
	_ = p.stdin.SetWriteDeadline(time.Now().Add(linger))
	closeAll(p.stdout, p.stderr)
}

func (p *process) control(message wire.Control) error {
	switch {
	case message.Signal != "":
		return p.signal(message.Signal)
	case message.Resize != nil && p.terminal:
		return p.resize(*message.Resize)
	case message.CloseStdout && !p.terminal:
		return p.stdout.Close()
	case message.Kill:
		return p.killFamily()
	}
	return errors.ErrUnsupported
}

// copyData is io.Copy with a pooled buffer.
func copyData(to io.Writer, from io.Reader) error {
	frame := wire.NewFrame()
	defer frame.Release()
	// The wrappers hide ReadFrom and WriteTo, which would make a buffer of their own.
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, frame.Payload())
	return err
}

// lockedWriter keeps each write, and so each frame, whole.
type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}
