package acp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	sdk "github.com/coder/acp-go-sdk"
	"golang.org/x/sync/semaphore"

	"devgate/internal/rpcline"
	"devgate/internal/sink"
)

const (
	// maxLine is below the length at which the SDK drops the connection.
	maxLine = 8 << 20
	// maxRequests bounds the requests that await their response. Further ones wait their turn.
	maxRequests = 16
)

// transport stands between the editor and the SDK, which answers no malformed line, starts a goroutine for every
// request, and does not say when it has answered the last.
type transport struct {
	out      *sink.Locked
	requests *semaphore.Weighted
}

func newTransport(out io.Writer) *transport {
	return &transport{out: sink.Lock(out), requests: semaphore.NewWeighted(maxRequests)}
}

// envelope has the fields that the SDK decodes, so that a line which passes here is answered there.
type envelope struct {
	JSONRPC string            `json:"jsonrpc"`
	ID      *json.RawMessage  `json:"id"`
	Method  string            `json:"method,omitempty"`
	Error   *sdk.RequestError `json:"error,omitempty"`
}

// forward copies the well-formed lines of in, and answers the others.
func (t *transport) forward(in io.Reader, to io.Writer) error {
	for lines := rpcline.NewReader(in, maxLine); ; {
		line, err := lines.Next()
		if long, ok := errors.AsType[*rpcline.TooLongError](err); ok {
			t.refuseLong(long)
			continue
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var message envelope
		switch err := json.Unmarshal(line, &message); {
		case !json.Valid(line):
			t.refuse(sdk.NewParseError("send one JSON-RPC message on each line"))
		case err != nil || message.ID == nil && message.Method == "":
			t.refuse(sdk.NewInvalidRequest("this is JSON, but no JSON-RPC message"))
		default:
			isRequest := message.ID != nil && message.Method != ""
			if isRequest {
				_ = t.requests.Acquire(context.Background(), 1) // responses come, or fail, when the connection ends
			}
			if _, err := fmt.Fprintf(to, "%s\n", line); err != nil {
				if isRequest {
					t.requests.Release(1)
				}
				return errors.New("the editor sent notifications faster than they could be handled")
			}
		}
	}
}

func (t *transport) refuseLong(long *rpcline.TooLongError) {
	id, _ := json.Marshal(long.ID) // it came from JSON
	_ = json.NewEncoder(t.out).Encode(envelope{
		JSONRPC: "2.0", ID: new(json.RawMessage(id)),
		Error: sdk.NewRequestError(codeInvalidParams, long.Error()+"; put large files in the box with sftp", nil),
	})
}

func (t *transport) refuse(err *sdk.RequestError) {
	_ = json.NewEncoder(t.out).Encode(envelope{JSONRPC: "2.0", Error: err})
}

// Write takes one whole message of the SDK's.
func (t *transport) Write(line []byte) (int, error) {
	var message envelope
	if json.Unmarshal(line, &message) == nil && message.Method == "" {
		defer t.requests.Release(1)
	}
	return t.out.Write(line)
}

// drain waits until every request has its response.
func (t *transport) drain(ctx context.Context) {
	if t.requests.Acquire(ctx, maxRequests) == nil {
		t.requests.Release(maxRequests)
	}
}
