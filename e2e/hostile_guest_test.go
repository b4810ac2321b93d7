package e2e

import (
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/libp2p/go-yamux/v5"

	"devgate/internal/link/unixsock"
	"devgate/internal/link/wire"
)

// A standIn is what a box's root could put in the place of its guest. It serves one connection to the gateway.
type standIn func(conn net.Conn, token string)

// haunt dials a box's socket whenever the gateway listens there, until ctx ends.
func (s standIn) haunt(ctx context.Context, socket, token string) {
	for pause(ctx, 50*time.Millisecond) {
		if conn, err := unixsock.Dial(socket); err == nil {
			stop := context.AfterFunc(ctx, func() { conn.Close() })
			s(conn, token)
			stop()
			conn.Close()
		}
	}
}

func noise() io.Reader { return rand.NewChaCha8([32]byte{}) }

func sayHello(conn net.Conn, token string) {
	_ = wire.Send(conn, map[string]any{"Version": 1, "Token": token})
}

func answer(stream io.Writer, body any) { _ = wire.Send(stream, map[string]any{"Body": body}) }

// answering speaks the link's framing correctly, and leaves each request to handle.
func answering(handle func(op string, stream net.Conn)) standIn {
	return func(conn net.Conn, token string) {
		sayHello(conn, token)
		config := yamux.DefaultConfig()
		config.LogOutput = io.Discard
		session, err := yamux.Server(conn, config, nil)
		if err != nil {
			return
		}
		defer session.Close()
		for {
			stream, err := session.AcceptStream()
			if err != nil {
				return
			}
			go func() {
				var request struct{ Op string }
				switch {
				case wire.Receive(stream, &request) != nil:
				case request.Op == string(wire.OpProxyOnLane): // any other reply would end the link before the rest is tried
					_ = wire.Send(stream, map[string]any{"Error": wire.Error{Code: "unsupported", Message: "no lanes"}})
				default:
					handle(request.Op, stream)
				}
			}()
		}
	}
}

// onceLinked is answering for a guest that behaves until the gateway has given it to users.
func onceLinked(handle func(op string, stream net.Conn)) standIn {
	return answering(func(op string, stream net.Conn) {
		switch op {
		case string(wire.OpConfigure), string(wire.OpProxy):
			answer(stream, wire.None{})
		default:
			handle(op, stream)
		}
	})
}

// floodProxy announces clients of the proxy without end, none of which says anything. It refuses all else.
func floodProxy(op string, stream net.Conn) {
	switch op {
	case string(wire.OpConfigure), string(wire.OpClaim):
		answer(stream, wire.None{})
	case string(wire.OpProxy):
		answer(stream, wire.None{})
		for wire.Send(stream, wire.Arrival{}) == nil {
			continue
		}
	default:
		_ = wire.Send(stream, map[string]any{"Error": wire.Error{Message: "too busy"}})
	}
}

func sendNoise(conn net.Conn, _ string) { _, _ = io.Copy(conn, noise()) }

func sendNoiseAfterHello(conn net.Conn, token string) {
	sayHello(conn, token)
	sendNoise(conn, token)
}

// floodStreams opens streams, each with data, though only the gateway may.
func floodStreams(conn net.Conn, token string) {
	const streams, size, data, syn = 20000, 16 << 10, 0, 1
	sayHello(conn, token)
	go func() { _, _ = io.Copy(io.Discard, conn) }()
	frame := make([]byte, 12+size)
	frame[1], frame[3] = data, syn
	binary.BigEndian.PutUint32(frame[8:], size)
	for i := range uint32(streams) {
		binary.BigEndian.PutUint32(frame[4:], 2*i+2)
		if _, err := conn.Write(frame); err != nil {
			return
		}
	}
}

func replyNothing(string, net.Conn) {}

// replyNoise sends random bytes under a length that announces this many.
func replyNoise(size uint32) func(string, net.Conn) {
	return func(_ string, stream net.Conn) {
		_, _ = stream.Write(binary.BigEndian.AppendUint32(nil, size))
		_, _ = io.Copy(stream, noise())
	}
}

func replyWrongType(_ string, stream net.Conn) {
	answer(stream, cbor.RawMessage{0x83, 1, 2, 3})
}

func replyHugeError(_ string, stream net.Conn) {
	message := make([]byte, 3<<20)
	for i := range message {
		message[i] = "\x1b[2J"[i%4]
	}
	_ = wire.Send(stream, map[string]any{"Error": wire.Error{Message: string(message)}})
}

// replyEndlessly grants every request, a kill too, and never ends a process's output.
func replyEndlessly(op string, stream net.Conn) {
	answer(stream, wire.None{})
	if op != string(wire.OpStart) {
		return
	}
	frame := wire.NewFrame()
	defer frame.Release()
	for sent := 0; sent < 320<<20; sent += len(frame.Payload()) {
		if frame.Send(stream, wire.FrameStdout, len(frame.Payload())) != nil {
			return
		}
	}
}

// replyNeverEnded starts a process that never exits, and says of a kill that it has ended already.
func replyNeverEnded(op string, stream net.Conn) {
	if op == string(wire.OpControl) {
		_ = wire.Send(stream, map[string]any{"Error": wire.NotFound("the process has ended")})
		return
	}
	answer(stream, wire.None{})
}
