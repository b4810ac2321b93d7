package e2e

import "testing"

func TestAttachedClientIsToldOfAStop(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	agent.ssh("term start t echo ready; cat").ok()
	p := attachPane(agent, 120, 10, "t")
	p.shows("ready")
	agent.ssh("box stop").ok()
	p.shows("status 255")
	wantPhrases(t, p.text(), "devgate: the box stopped, because of `box stop`")
}
