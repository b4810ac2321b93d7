package workspace

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"devgate/agent/internal/ending"
	"devgate/devbox"
	"devgate/internal/link/treecopy"
	"devgate/internal/link/wire"
)

const transferPatience = 10 * time.Minute

// CopyIn puts what pack writes, under the name treecopy.Top, in the box.
func (w *Workspace) CopyIn(ctx context.Context, to wire.Copy, pack func(*tar.Writer) error) (report treecopy.Report, err error) {
	var reply guestOutput
	err = w.transfer(ctx, wire.ToolReceive, to, &reply, func(stdin io.Writer) error {
		buffer := bufio.NewWriterSize(stdin, 64<<10)
		archive := tar.NewWriter(buffer)
		if err := pack(archive); err != nil {
			return err
		}
		return cmp.Or(treecopy.End(archive), buffer.Flush())
	})
	if err == nil {
		err = wire.Receive(bytes.NewReader(reply), &report)
	}
	return report, err
}

// CopyOut puts a file or folder of the box on the gateway.
func (w *Workspace) CopyOut(ctx context.Context, from string, to treecopy.Destination) (report treecopy.Report, err error) {
	reader, writer := io.Pipe()
	sent := make(chan error, 1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		sent <- w.transfer(ctx, wire.ToolSend, wire.Copy{Path: from}, writer, func(io.Writer) error { return nil })
		_ = writer.Close()
	}()
	report, err = to.Receive(reader)
	select {
	case cause := <-sent: // it ended first, so it knows best why the copy is not whole
		if err != nil {
			err = cmp.Or(cause, err)
		}
	default:
		cancel()
		_ = reader.Close()
		<-sent
	}
	return report, err
}

// transfer runs one of the guest's tools that stream, once.
func (w *Workspace) transfer(ctx context.Context, name string, request wire.Copy, stdout io.Writer, input func(io.Writer) error) error {
	var inputErr error
	// It is not killed at a hang-up, so that it can remove half a copy.
	program := devbox.Builtin{Args: []string{"tool", name}, Stdout: stdout, Stdin: func(ctx context.Context, stdin io.Writer) error {
		if err := cmp.Or(wire.Send(stdin, request), input(stdin)); ctx.Err() == nil {
			inputErr = err
		}
		return nil
	}}
	err := w.Once(ctx, func() error {
		return w.runTool(ctx, program, transferPatience, fmt.Sprintf("the copy was ended after %v; copy less at once", transferPatience),
			"the copy ended with status %d; the box may be out of memory")
	})
	// A file of the gateway's that cannot be read is no failure of the box.
	if inputErr != nil && !ending.IsFatal(err) {
		return inputErr
	}
	return err
}
