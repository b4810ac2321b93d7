// Package transport is what lies below SSH's channels: the socket and its buffers, the choice of ciphers, pacing, and the
// PROXY protocol. It knows nothing of keys or boxes.
package transport

import (
	"net"
	"sync/atomic"
	"time"
)

// Socket is a client's connection, watched for signs of life. It takes one Read and one Write at a time.
type Socket struct {
	net.Conn
	opened time.Time
	// heard is when the client last sent anything, as time since opened.
	heard    atomic.Int64
	loggedIn atomic.Bool

	// eager counts the reads that are still to be acknowledged at once.
	eager int
	// unread has been received ahead of the reader. It lies in inbox, unless that is nil.
	unread []byte
	inbox  *batch
	gather gatherer

	// writtenAhead is how much of the version line has been sent before x/crypto/ssh writes it.
	writtenAhead int
	outbox       *outbox
}

// NewSocket takes over a connection on which SSH has not begun.
func NewSocket(raw net.Conn) *Socket {
	const readsUntilFirstCommand = 24
	return &Socket{Conn: raw, opened: time.Now(), eager: readsUntilFirstCommand, outbox: newOutbox(raw)}
}

func (s *Socket) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if len(p) <= bulkPiece || s.InHandshake() {
			return s.receive(p)
		}
		// This is the rest of a large packet, and more are likely to follow.
		s.inbox = batches.Get().(*batch)
		n, err := s.gather.read(s.receive, s.inbox[:])
		if s.unread = s.inbox[:n]; n == 0 {
			return 0, err
		}
		if s.gather.total > 2*trial {
			holdHeadroom()
		}
	}
	n := copy(p, s.unread)
	if s.unread = s.unread[n:]; len(s.unread) == 0 {
		if s.inbox != nil {
			batches.Put(s.inbox)
		}
		s.unread, s.inbox = nil, nil
	}
	return n, nil
}

func (s *Socket) receive(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.heard.Store(int64(time.Since(s.opened)))
	// OpenSSH's client leaves Nagle's algorithm on until its session starts, so each delayed ACK costs it 40 ms.
	// The client's version may be read a byte at a time, and must not use the count up.
	if s.eager > 0 && len(p) > 1 {
		s.eager--
		acknowledgeNow(s.Conn)
	}
	return n, err
}

func (s *Socket) Write(p []byte) (int, error) {
	skipped := min(s.writtenAhead, len(p))
	if s.writtenAhead -= skipped; skipped == len(p) {
		return skipped, nil
	}
	n, err := s.outbox.Write(p[skipped:])
	return skipped + n, err
}

// Flush gives what was written a moment to reach the kernel, before the connection is closed.
func (s *Socket) Flush(patience time.Duration) {
	_ = s.SetWriteDeadline(time.Now().Add(patience))
	s.outbox.flush()
}

// SetDeadline does nothing: gliderlabs/ssh calls it for every packet, and the server keeps the time limits.
func (s *Socket) SetDeadline(time.Time) error { return nil }

// Silence is how long the client has sent nothing.
func (s *Socket) Silence() time.Duration { return time.Since(s.opened) - time.Duration(s.heard.Load()) }

// EndHandshake notes that the client has logged in, from when on it may have large buffers.
func (s *Socket) EndHandshake() { s.loggedIn.Store(true) }

// InHandshake is true until EndHandshake.
func (s *Socket) InHandshake() bool { return !s.loggedIn.Load() }
