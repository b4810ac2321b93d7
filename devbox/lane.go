package devbox

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"devgate/internal/wire"
)

// wantsLane picks out SFTP, which lives on round trips. Other programs must have pipes, as under sshd.
func wantsLane(command Command) bool {
	return len(command.Builtin) > 0 && command.Builtin[0] == "sftp" && command.PTY == nil
}

// writeLane drops what the process no longer reads.
func (p *Process) writeLane(data []byte) (int, error) {
	n, err := p.lane.Write(data)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(data), nil
	}
	return n, err
}

// waitOnLane is Wait for a process whose stdout is its lane. The stream still has its stderr and its exit.
func (p *Process) waitOnLane(out Output) (Exit, error) {
	var (
		writing sync.Mutex // callers may give one writer for both
		copied  = make(chan struct{})
		copyErr error
	)
	go func() {
		defer close(copied)
		if copyErr = drainLane(p.lane, inTurns{&writing, out.Stdout}); copyErr != nil {
			_ = p.Close()
		}
	}()
	// When the process is gone its lane ends too, so the exit can wait for the output.
	exit, err := p.readFrames(Output{Stderr: inTurns{&writing, out.Stderr}})
	if err != nil {
		_ = p.lane.Close()
	}
	select {
	case <-copied:
	case <-p.stream.Link().Done():
		_ = p.lane.Close()
		<-copied
	}
	switch {
	case copyErr != nil && !errors.Is(copyErr, net.ErrClosed):
		err = copyErr
	case copyErr != nil && err == nil:
		err = ErrLinkLost
	case err == nil && out.Exited != nil:
		out.Exited(exit)
	}
	return exit, err
}

func drainLane(lane *net.UnixConn, to io.Writer) error {
	buffer := wire.NewFrame()
	defer buffer.Release()
	for {
		n, err := lane.Read(buffer[:])
		// A process that ends with input unread resets the lane, after all that it wrote.
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			return nil
		}
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return err
		}
	}
}

// inTurns writes under a lock, to a writer that may be nil.
type inTurns struct {
	mu *sync.Mutex
	w  io.Writer
}

func (t inTurns) Write(p []byte) (int, error) {
	if t.w == nil {
		return len(p), nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.w.Write(p)
}
