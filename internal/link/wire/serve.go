package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/fxamacker/cbor/v2"
	"github.com/libp2p/go-yamux/v5"
)

// maxStreams bounds the operations in progress on one link.
const maxStreams = 16384

// Handlers maps operations to the guest's code for them. Fill it with Op.Handle and Op.HandleStream.
type Handlers map[string]func(context.Context, *Exchange, []byte) error

// Exchange is the guest's end of one operation.
type Exchange struct {
	*yamux.Stream
	// User is who acts; empty for the box's own user.
	User string

	server *server
	cancel context.CancelFunc
	// control takes Control requests about this operation. It is guarded by server.mu.
	control func(Control) error
}

// Reply answers the request. A stream handler calls it before it sends any data.
func (x *Exchange) Reply(result any) error {
	body, err := cbor.Marshal(result)
	if err != nil {
		return err
	}
	return Send(x, reply{Body: body})
}

// OnControl sets what Control requests about this operation do.
func (x *Exchange) OnControl(control func(Control) error) {
	x.server.mu.Lock()
	defer x.server.mu.Unlock()
	x.control = control
}

// Handle registers an operation that only replies.
func (op Op[Q, R]) Handle(handlers Handlers, handle func(ctx context.Context, user string, arguments Q) (R, error)) {
	op.HandleStream(handlers, func(ctx context.Context, x *Exchange, arguments Q) error {
		result, err := handle(ctx, x.User, arguments)
		if err != nil {
			return err
		}
		return x.Reply(result)
	})
}

// HandleStream registers an operation that has data after its reply. An error that handle returns is sent as
// a reply, so it returns one only where the gateway awaits one. ctx ends on a hang-up or the link's loss.
func (op Op[Q, R]) HandleStream(handlers Handlers, handle func(ctx context.Context, x *Exchange, arguments Q) error) {
	handlers[string(op)] = func(ctx context.Context, x *Exchange, body []byte) error {
		var arguments Q
		if err := decoder.Unmarshal(body, &arguments); err != nil {
			return err
		}
		return handle(ctx, x, arguments)
	}
}

type server struct {
	handlers Handlers

	mu   sync.Mutex
	open map[uint32]*Exchange
}

// Serve greets the gateway on conn and serves it until the link is lost. It closes conn.
func Serve(conn io.ReadWriteCloser, token string, handlers Handlers) error {
	defer conn.Close()
	if err := Send(conn, hello{Version: version, Token: token}); err != nil {
		return err
	}
	session, err := yamux.Server(asConn(conn), sessionConfig(maxStreams), nil)
	if err != nil {
		return err
	}
	defer session.Close()
	linked, lose := context.WithCancel(context.Background())
	defer lose()
	s := &server{handlers: handlers, open: map[uint32]*Exchange{}}
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return err
		}
		// Registered here, in order, so that a hang-up cannot overtake its operation.
		ctx, cancel := context.WithCancel(linked)
		x := &Exchange{Stream: stream, server: s, cancel: cancel}
		s.mu.Lock()
		s.open[stream.StreamID()] = x
		s.mu.Unlock()
		go s.serve(ctx, x)
	}
}

func (s *server) serve(ctx context.Context, x *Exchange) {
	if err := s.dispatch(ctx, x); err != nil {
		_ = Send(x, reply{Error: toError(err)})
	}
	x.cancel()
	_ = x.CloseWrite()
	_ = x.Reset()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, x.StreamID())
}

func (s *server) dispatch(ctx context.Context, x *Exchange) error {
	var req request
	if err := Receive(x, &req); err != nil {
		return err
	}
	x.User = req.User
	switch req.Op {
	case opHangUp:
		var id uint32
		if err := decoder.Unmarshal(req.Body, &id); err != nil {
			return err
		}
		if target, _ := s.find(id); target != nil {
			target.cancel()
		}
		return nil
	case string(OpControl):
		var message Control
		if err := decoder.Unmarshal(req.Body, &message); err != nil {
			return err
		}
		_, control := s.find(message.Stream)
		if control == nil {
			return NotFound("the process has ended")
		}
		if err := control(message); err != nil {
			return err
		}
		return x.Reply(None{})
	}
	handle, ok := s.handlers[req.Op]
	if !ok {
		return fmt.Errorf("%w: this box runs an older guest, without %q; stop the box, and it starts with today's",
			errors.ErrUnsupported, req.Op)
	}
	return handle(ctx, x, req.Body)
}

func (s *server) find(id uint32) (*Exchange, func(Control) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if x := s.open[id]; x != nil {
		return x, x.control
	}
	return nil, nil
}
