package gateway

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"
)

// sessions knows the sessions whose programs have started. It is safe for concurrent use.
type sessions struct {
	mu sync.Mutex
	// open has a writer to each session's terminal. Without a terminal there is no person to tell, and it is nil.
	open map[*session]io.Writer
	// drained is nil until the server drains, and is then closed once no session is open.
	drained chan struct{}
}

// track returns run, or a refusal if the server drains. The caller calls done when the client has closed the channel,
// and so has all the output.
func (s *session) track(run program) (_ program, done func()) {
	all := &s.conn.server.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.drained != nil {
		status := statusBoxFailed
		if s.conn.login.agent {
			status = statusBusy
		}
		return s.refusal(status, busyError("the gateway is shutting down; try again shortly")), func() {}
	}
	if all.open[s] = nil; s.pty != nil {
		all.open[s] = s.text(s.channel.Stderr())
	}
	return run, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if delete(all.open, s); all.drained != nil && len(all.open) == 0 {
			close(all.drained)
		}
	}
}

const statusBusy = 75

// Drain stops taking connections and sessions, and waits until those that are open have ended, or ctx has. It returns
// how many are left, which Close ends. Call it at most once.
func (s *Server) Drain(ctx context.Context) int {
	s.stopListening()
	drained := make(chan struct{})
	s.sessions.mu.Lock()
	s.sessions.drained = drained
	if len(s.sessions.open) == 0 {
		close(drained)
	}
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil {
		warning := fmt.Sprintf("\ndevgate: the gateway shuts down within %v, which ends this session; your files stay\n",
			time.Until(deadline).Round(time.Second))
		for _, terminal := range s.sessions.open {
			if terminal != nil { // in a task, since a client may read nothing
				s.tasks.Go(func() { fmt.Fprint(terminal, warning) })
			}
		}
	}
	s.sessions.mu.Unlock()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	_, left := s.Load()
	return left
}

// Load returns how many connections are logged in, and how many sessions are open.
func (s *Server) Load() (connections, sessions int) {
	s.roster.mu.Lock()
	connections = s.roster.admitted
	s.roster.mu.Unlock()
	s.sessions.mu.Lock()
	defer s.sessions.mu.Unlock()
	return connections, len(s.sessions.open)
}
