package e2e

import (
	"strings"
	"syscall"
	"testing"

	"devgate/internal/testing/testrig"
)

func TestSIGHUPLeavesTheGatewayServingAndSIGTERMTellsARunWhy(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	must(t, a.cmd.Process.Signal(syscall.SIGHUP))
	testrig.Eventually(t, "the log to tell of the signal", func() bool { return strings.Contains(a.log(), "config reloaded") })

	a.model.Script(execCall("touch started; sleep 600"))
	live := a.startRun("run work")
	a.box.ssh("until [ -e started ]; do sleep 0.02; done").ok()
	a.stop()
	live.wait().fails(1, "the gateway is shutting down")
}
