package mcpclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"devgate/internal/await"
	"devgate/internal/config"
	"devgate/internal/rpcline"
	"devgate/internal/sink"
)

const (
	// From one request or result to the next, a server may write maxOutput bytes. A line counts as lineCost more,
	// and a request of its own, which takes a goroutine, as requestCost.
	maxOutput   = 2 * maxMessage
	lineCost    = 1 << 10
	requestCost = 64 << 10
	keptStderr  = 16 << 10
)

var errFlood = fmt.Errorf("it wrote over %v or %d lines that answer nothing, and was ended", config.Size(maxOutput), maxOutput/lineCost)

// stream speaks to a server on its stdin and stdout. The SDK's own transport gives up at a malformed line, and
// sets no bound on a flood.
type stream struct {
	client *Client
	link   *link
	stdin  io.Writer
	stdout *io.PipeReader
	lines  *rpcline.Reader
	// output counts towards maxOutput, and awaited the requests that have no response.
	output, awaited atomic.Int64
	warned          bool
	// writing is held during a write.
	writing chan struct{}
}

// Connect starts the server, which lasts as long as the link.
func (s *stream) Connect(ctx context.Context) (sdk.Connection, error) {
	start := s.client.startInBox
	if s.client.config.Server.BesideGateway() {
		start = s.client.startBesideGateway
	}
	stdout, toStdout := io.Pipe()
	stderr := sink.Tail(keptStderr)
	p, err := start(ctx, sink.Func(func(p []byte) (int, error) {
		_, _ = toStdout.Write(p) // once nobody reads, the server may still have its time to end
		return len(p), nil
	}), sink.Func(func(p []byte) (int, error) {
		s.count(len(p))
		return stderr.Write(p)
	}))
	if err != nil {
		return nil, fmt.Errorf("it cannot be started: %w", err)
	}
	s.stdin, s.stdout, s.writing = p.stdin, stdout, make(chan struct{}, 1)
	s.lines = rpcline.NewReader(readerFunc(func(p []byte) (int, error) {
		n, err := stdout.Read(p)
		s.count(n)
		return n, err
	}), maxMessage)
	ended := make(chan struct{})
	s.link.tasks.Go(func() {
		defer close(ended)
		how := p.wait()
		if s.link.ctx.Err() == nil {
			how += s.client.quote("stderr", stderr.String())
		}
		// Read reports this once it has passed on what came before.
		toStdout.CloseWithError(errors.New(how))
	})
	s.link.tasks.Go(func() {
		<-s.link.ctx.Done()
		_ = stdout.Close()
		s.link.tasks.Go(p.closeStdin)
		if !await.For(ended, endPatience) {
			p.kill()
		}
	})
	return s, nil
}

func (s *stream) count(bytes int) {
	if s.output.Add(int64(bytes)) > maxOutput {
		s.link.fail(errFlood)
	}
}

// Read returns the next response or request. Notifications are of no use here.
func (s *stream) Read(context.Context) (jsonrpc.Message, error) {
	for s.link.ctx.Err() == nil {
		line, err := s.lines.Next()
		if errors.Is(err, io.ErrClosedPipe) {
			return nil, err
		} else if err != nil {
			s.link.fail(err)
			break
		}
		s.count(lineCost)
		message, err := jsonrpc.DecodeMessage(line)
		request, isRequest := message.(*jsonrpc.Request)
		switch {
		case err != nil && !s.warned:
			s.warned = true
			s.client.config.Notify("wrote a line that is no JSON-RPC message, and such lines are skipped" + s.client.quote("line", string(line)))
		case err != nil:
		case !isRequest:
			if s.awaited.Load() > 0 {
				s.awaited.Add(-1)
				s.output.Store(0)
			}
			return message, nil
		case request.IsCall():
			s.count(requestCost)
			return message, nil
		}
	}
	return nil, context.Cause(s.link.ctx)
}

// Write sends a message. A server that does not take it in time is ended, since it has half a line.
func (s *stream) Write(ctx context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
		s.awaited.Add(1)
		s.output.Store(0)
	}
	select {
	case s.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-s.link.ctx.Done():
		return context.Cause(s.link.ctx)
	}
	written := make(chan struct{})
	go func() {
		_, _ = s.stdin.Write(append(line, '\n')) // if the server has ended, Read says how
		<-s.writing
		close(written)
	}()
	select {
	case <-written:
		return nil
	case <-ctx.Done():
		s.link.fail(errors.New("it does not read its input"))
	case <-s.link.ctx.Done():
	}
	return context.Cause(s.link.ctx)
}

// Close ends the reading.
func (s *stream) Close() error {
	// The link is not failed, so that the reason for which the SDK closes it can be given.
	return s.stdout.Close()
}

// SessionID is empty, as for any stream.
func (*stream) SessionID() string { return "" }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
