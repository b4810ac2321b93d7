package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"devgate/internal/rpcline"
)

const (
	maxLine = 8 << 20
	// maxRequests bounds those that await their response. Further ones are refused: were they to wait, a
	// cancellation would be stuck behind them.
	maxRequests = 32
	// lastAnswers is how long requests may go on after the input has ended.
	lastAnswers = 5 * time.Second
)

// transport takes the place of the SDK's, which drops the connection at a bad line and queues without a bound.
type transport struct {
	// ctx ends with the connection.
	ctx      context.Context
	cancel   context.CancelFunc
	incoming chan jsonrpc.Message
	// answered is signalled after each response.
	answered chan struct{}
	// initialized belongs to the goroutine that reads.
	initialized bool

	mu sync.Mutex
	// cancelled has an entry for each request that awaits its response.
	cancelled map[jsonrpc.ID]bool

	writing sync.Mutex
	out     io.Writer
}

func newTransport(ctx context.Context, in io.Reader, out io.Writer) *transport {
	t := &transport{out: out, incoming: make(chan jsonrpc.Message), answered: make(chan struct{}, 1), cancelled: map[jsonrpc.ID]bool{}}
	t.ctx, t.cancel = context.WithCancel(ctx)
	go func() {
		defer t.cancel()
		t.forward(rpcline.NewReader(in, maxLine))
		t.drain()
	}()
	return t
}

// forward passes on the messages that the SDK is to see, and answers the lines that are none.
func (t *transport) forward(lines *rpcline.Reader) {
	for t.ctx.Err() == nil {
		line, err := lines.Next()
		if long, ok := errors.AsType[*rpcline.TooLongError](err); ok {
			t.refuse(long.ID, jsonrpc.CodeInvalidRequest, long.Error()+"; put large files in the box with sftp")
			continue
		} else if err != nil {
			return
		}
		if !json.Valid(line) {
			t.refuse(nil, jsonrpc.CodeParseError, "this is not JSON; send one JSON-RPC message on each line")
			continue
		}
		message, err := jsonrpc.DecodeMessage(line)
		if err != nil {
			var sent struct{ ID any }
			_ = json.Unmarshal(line, &sent) // without an id, the answer has null
			id, _ := jsonrpc.MakeID(sent.ID)
			t.refuse(id.Raw(), jsonrpc.CodeInvalidRequest, "this is JSON, but no JSON-RPC 2.0 message; send one on each line, and no batch")
		} else if request, ok := message.(*jsonrpc.Request); ok && t.admit(request) {
			select {
			case t.incoming <- request:
			case <-t.ctx.Done():
			}
		}
	}
}

func (t *transport) admit(request *jsonrpc.Request) bool {
	if !request.IsCall() {
		return t.matters(request)
	}
	t.mu.Lock()
	_, repeated := t.cancelled[request.ID]
	// Those that were cancelled take a moment to end, and have room of their own.
	live := 0
	for _, cancelled := range t.cancelled {
		if !cancelled {
			live++
		}
	}
	full := live >= maxRequests || len(t.cancelled) >= 2*maxRequests
	if !repeated && !full {
		t.cancelled[request.ID] = false
	}
	t.mu.Unlock()
	switch {
	case repeated:
		t.refuse(nil, jsonrpc.CodeInvalidRequest, "a request with this id is still open; give each its own")
	case full:
		t.refuse(request.ID.Raw(), jsonrpc.CodeInternalError, fmt.Sprintf("%d requests are open, which is the limit; wait for one to end", maxRequests))
	}
	return !repeated && !full
}

// matters tells whether a notification changes anything.
func (t *transport) matters(note *jsonrpc.Request) bool {
	if note.Method == "notifications/initialized" && !t.initialized {
		t.initialized = true
		return true
	}
	var params sdk.CancelledParams
	if note.Method != "notifications/cancelled" || json.Unmarshal(note.Params, &params) != nil {
		return false
	}
	id, _ := jsonrpc.MakeID(params.RequestID) // no request has the zero id
	t.mu.Lock()
	defer t.mu.Unlock()
	if cancelled, open := t.cancelled[id]; !open || cancelled {
		return false
	}
	t.cancelled[id] = true
	return true
}

// drain lets a script that has piped in its requests have their responses.
func (t *transport) drain() {
	for patience := time.After(lastAnswers); ; {
		t.mu.Lock()
		open := len(t.cancelled)
		t.mu.Unlock()
		if open == 0 {
			return
		}
		select {
		case <-t.answered:
		case <-patience:
			return
		case <-t.ctx.Done():
			return
		}
	}
}

func (t *transport) refuse(id any, code int64, message string) {
	line, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "error": jsonrpc.Error{Code: code, Message: message}}) // all is JSON
	t.writing.Lock()
	defer t.writing.Unlock()
	_, _ = t.out.Write(append(line, '\n'))
}

// Connect returns the one connection.
func (t *transport) Connect(context.Context) (sdk.Connection, error) { return t, nil }

// Read returns the next request or notification.
func (t *transport) Read(context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-t.incoming:
		return message, nil
	case <-t.ctx.Done():
		return nil, io.EOF
	}
}

// Write sends a message, unless it answers a request that was cancelled.
func (t *transport) Write(_ context.Context, message jsonrpc.Message) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	if response, ok := message.(*jsonrpc.Response); ok && t.settle(response.ID) {
		return nil
	}
	line, err := jsonrpc.EncodeMessage(message)
	if err == nil {
		_, err = t.out.Write(append(line, '\n'))
	}
	return err
}

// settle closes a request, and tells whether it was cancelled.
func (t *transport) settle(id jsonrpc.ID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	cancelled := t.cancelled[id]
	delete(t.cancelled, id)
	select {
	case t.answered <- struct{}{}:
	default:
	}
	return cancelled
}

// Close ends the reading.
func (t *transport) Close() error {
	t.cancel()
	return nil
}

// SessionID is empty, as for any stream.
func (*transport) SessionID() string { return "" }

func (t *transport) stopWriting() {
	t.cancel()
	t.writing.Lock()
	defer t.writing.Unlock()
	t.out = io.Discard
}
