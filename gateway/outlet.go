package gateway

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"devgate/internal/await"
	"devgate/internal/sink"
)

// windowPatience is how long a client that reads no more has to show that the channel's window still opens.
const windowPatience = time.Second

// An outlet is a session's channel, which drops stdout once the client has said that it reads no more. OpenSSH then
// throws away what it holds without giving the window back, so a write that waits for the window is left behind.
type outlet struct {
	ssh.Channel
	closed chan struct{}
	// closeStdout may be called at any time, and more than once.
	closeStdout func()
	// left is the write that was left behind, if any.
	left atomic.Pointer[leftWrite]
	// warning lets a warning be written to stderr beside the program's own lines, which the library's channel does not.
	warning sync.Mutex
}

type leftWrite struct {
	done  <-chan struct{}
	since time.Time
}

func newOutlet(channel ssh.Channel) *outlet {
	closed := make(chan struct{})
	return &outlet{Channel: channel, closed: closed, closeStdout: sync.OnceFunc(func() { close(closed) })}
}

// copies are for writes that may outlast their caller, whose buffer then holds another's data.
var copies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (o *outlet) Write(p []byte) (int, error) {
	if await.IsOver(o.closed) {
		return len(p), nil
	}
	data, done := copies.Get().(*bytes.Buffer), make(chan struct{})
	data.Reset()
	data.Write(p)
	var n int
	var err error
	go func() { // ends with the channel at the latest
		n, err = o.Channel.Write(data.Bytes())
		copies.Put(data)
		close(done)
	}()
	select {
	case <-done:
		return n, err
	case <-o.closed:
		o.left.Store(&leftWrite{done, time.Now()})
		return len(p), nil
	}
}

// isStuck tells whether the window, which stderr shares, has stayed shut.
func (o *outlet) isStuck() bool {
	left := o.left.Load()
	if left != nil {
		await.For(left.done, windowPatience-time.Since(left.since))
	}
	return left != nil && !await.IsOver(left.done)
}

// CloseWrite must not run beside a write.
func (o *outlet) CloseWrite() error {
	if left := o.left.Load(); left != nil && !await.IsOver(left.done) {
		return nil
	}
	return o.Channel.CloseWrite()
}

func (o *outlet) Stderr() io.ReadWriter {
	stderr := o.Channel.Stderr()
	return stream{stderr, func(p []byte) (int, error) {
		if o.isStuck() {
			return len(p), nil
		}
		o.warning.Lock()
		defer o.warning.Unlock()
		return stderr.Write(p)
	}}
}

// stream is a channel's stderr with another Write.
type stream struct {
	io.Reader
	sink.Func
}

// pipeWriter fails as a pipe does once its reader has closed it.
func pipeWriter(to io.Writer, closed <-chan struct{}) sink.Func {
	return func(p []byte) (int, error) {
		n, err := to.Write(p)
		if await.IsOver(closed) {
			return 0, syscall.EPIPE
		}
		return n, err
	}
}
