package gateway

import (
	"context"

	"devgate/agent"
	"devgate/devbox"
	"devgate/gateway/internal/mcp"
	"devgate/internal/sink"
	"devgate/keys"
)

// runMCP serves the subsystem "mcp".
func (s *session) runMCP() {
	s.serveEvents(func(event) error { return nil })
	defer s.auditCommand(s.conn.audit(nil))()
	config, act := s.conn.server.config, keys.Act{Name: s.asked.kind, Thread: s.conn.login.thread}
	err := s.conn.authorize(act)
	if err == nil {
		progress := sink.Lock(s.text(s.channel.Stderr()))
		tools := config.Runner.Toolbox(agent.ToolboxConfig{
			Open: func(ctx context.Context) (*devbox.Box, error) {
				return s.conn.openBox(ctx, act, devbox.Options{Progress: progress})
			},
			Audit: s.conn.audit,
		})
		err = mcp.Serve(s.ctx, tools, config.Version, s.channel, s.channel)
		tools.Close()
	}
	s.endSubsystem(err)
}
