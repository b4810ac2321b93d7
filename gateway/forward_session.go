package gateway

import (
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"

	"devgate/devbox"
	"devgate/internal/await"
	"devgate/keys"
)

// agentForward is a connection's one socket for the client's SSH agent. As with sshd, it lasts for the
// connection, and every session gets it once one has asked.
type agentForward struct {
	wanted atomic.Bool

	mu      sync.Mutex
	forward *forward
}

// forwardAgent returns the variable that names the agent's socket, if there is to be one.
func (s *session) forwardAgent() []string {
	agent := &s.conn.agent
	if !agent.wanted.Load() {
		return nil
	}
	agent.mu.Lock()
	defer agent.mu.Unlock()
	if agent.forward == nil || await.IsOver(agent.forward.done) {
		f, err := s.conn.startForward(s.ctx, forwarding{
			kind: "agent", act: keys.Act{Needs: keys.NeedAgentForwarding}, listen: devbox.ListenRequest{Kind: devbox.ListenAgent},
			channelType: "auth-agent@openssh.com", payload: func(int, devbox.Arrival) []byte { return nil },
		})
		if err != nil {
			s.notify(fmt.Errorf("agent forwarding failed: %w", err))
			return nil
		}
		agent.forward = f
	}
	return agent.forward.listener.Env
}

// forwardX11 gives the session a display of its own. The caller stops it.
func (s *session) forwardX11() (*forward, error) {
	return s.conn.startForward(s.ctx, forwarding{
		kind: "x11", act: keys.Act{Needs: keys.NeedX11Forwarding}, listen: devbox.ListenRequest{Kind: devbox.ListenX11, X11: s.x11.X11},
		channelType: "x11", single: s.x11.single,
		payload: func(_ int, from devbox.Arrival) []byte {
			return ssh.Marshal(tcpForwardRequest{from.Host, uint32(from.Port)})
		},
	})
}
