package gateway

import (
	"context"
	"errors"
	"io"
	"sync"

	"devgate/agent"
	"devgate/devbox"
	"devgate/gateway/mcp"
	"devgate/keys"
)

// runMCP serves the subsystem "mcp".
func (s *session) runMCP() {
	s.serveEvents(func(event) error { return nil })
	defer s.auditCommand(s.conn.audit(nil))()
	config, act := s.conn.server.config, keys.Act{Name: s.asked.kind, Thread: s.conn.login.thread}
	err := s.conn.authorize(act)
	if err == nil {
		progress := &turnWriter{w: s.text(s.channel.Stderr())}
		tools := config.Runner.Toolbox(agent.ToolboxConfig{
			Open: func(ctx context.Context) (*devbox.Box, error) {
				return s.conn.openBox(ctx, act, devbox.Options{Progress: progress})
			},
			Audit: s.conn.audit,
		})
		err = mcp.Serve(s.ctx, tools, config.Version, s.channel, s.channel)
		tools.Close()
	}
	if why, ok := errors.AsType[dismissedError](s.conn.dismissal()); ok {
		err = why
	}
	if err != nil {
		s.fail(1, err)
		return
	}
	s.sendExit(devbox.Exit{})
}

// turnWriter takes one write at a time, which a channel's stream needs.
type turnWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (t *turnWriter) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.w.Write(p)
}
