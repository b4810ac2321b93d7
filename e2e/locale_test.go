package e2e

import (
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

func TestCommandsGetUTF8OrTheClientsLocale(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onDocker)
	agent := g.as(alice, "agent")
	g.as(alice, "default").ssh("printf 世界 | wc -m").prints("2\n")
	agent.ssh("exec printf 世界 | wc -m").prints("2\n")
	agent.run("", "ssh", "-o", "SetEnv=LANG=POSIX", host, "exec echo $LANG").prints("POSIX\n")
	agent.run("", "ssh", "-o", "SetEnv=LANG=POSIX", host, "term start t echo is-$LANG").ok()
	testrig.Eventually(t, "the terminal's output", func() bool { return strings.Contains(agent.ssh("term read t").ok(), "is-POSIX") })
}
