package gateway

import (
	"net"
	"sync/atomic"
	"time"
)

// socket is a client's connection, watched for signs of life.
type socket struct {
	net.Conn
	opened time.Time
	// heard is when the client last sent anything, as time since opened.
	heard    atomic.Int64
	loggedIn atomic.Bool
	// eager counts the reads that are still to be acknowledged at once.
	eager int
}

func newSocket(raw net.Conn) *socket {
	const readsUntilFirstCommand = 24
	return &socket{Conn: raw, opened: time.Now(), eager: readsUntilFirstCommand}
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.heard.Store(int64(time.Since(s.opened)))
	// OpenSSH's client leaves Nagle's algorithm on until its session starts, so each delayed ACK costs it 40 ms.
	// The client's version is read a byte at a time, and must not use the count up.
	if s.eager > 0 && len(p) > 1 {
		s.eager--
		acknowledgeNow(s.Conn)
	}
	return n, err
}

// SetDeadline does nothing: gliderlabs/ssh calls it for every packet, and conn.watch keeps the time limits.
func (s *socket) SetDeadline(time.Time) error { return nil }

func (s *socket) silence() time.Duration { return time.Since(s.opened) - time.Duration(s.heard.Load()) }

func (s *socket) inHandshake() bool { return !s.loggedIn.Load() }
