package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

func (g *gateway) awaitExit() int {
	g.t.Helper()
	testrig.Eventually(g.t, "the gateway to end", func() bool { return !g.isRunning() })
	return g.cmd.ProcessState.ExitCode()
}

func TestSIGTERMLetsOpenWorkEndAndStartsNoMore(t *testing.T) {
	t.Parallel()
	port := freePort()
	a := startAgentRig(t, onLocal, "chat", fmt.Sprintf("{drain_timeout: 1h, metrics_listen: %q}", loopback(port)))
	a.model.Script(execCall(gated("detached")))
	id := a.detach("--conversation other work")
	a.awaitFile("detached.starts")
	release := make(chan struct{})
	a.model.Script(modeltest.Hang("the answer", release))
	run := a.startRun("run work")
	inBox := agentRig{gateway: a.gateway, agent: a.box}
	shell := inBox.startRun("echo >shell.starts; read line; echo got $line", "-tt")
	a.awaitFile("shell.starts")
	testrig.Eventually(t, "the run to ask", func() bool { return len(a.model.Requests()) == 2 })
	idle, err := a.agent.dial()
	must(t, err)
	defer idle.Close()

	// As timeout(1) does. The pause keeps the kernel from merging the two.
	must(t, a.cmd.Process.Signal(syscall.SIGTERM))
	time.Sleep(5 * time.Millisecond)
	must(t, a.cmd.Process.Signal(syscall.SIGTERM))
	testrig.Eventually(t, "the warning", func() bool { return strings.Contains(shell.stderr.String(), "shuts down within") })
	wantPhrases(t, get(t, port, "/healthz")+get(t, port, "/readyz"), "200 ok\n503 draining\n")
	a.box.ssh("true").fails(255, "Connection refused")
	late, err := idle.NewSession()
	must(t, err)
	said, err := late.CombinedOutput("box ls")
	wantPhrases(t, fmt.Sprint(string(said), err), "the gateway is shutting down", "status 75")

	fmt.Fprintln(shell.stdin, "this")
	wantPhrases(t, shell.wait().ok(), "got this")
	close(release)
	run.wait().prints("the answer\n")
	// Neither the detached run nor the idle connection is waited for.
	if status := a.awaitExit(); status != 0 {
		t.Errorf("the status is %d", status)
	}
	a.model.Script(modeltest.Text("done"))
	a.start()
	a.box.ssh("touch detached.go").ok()
	a.agent.ssh("runs attach " + id).prints("done\n")
	a.box.ssh("cat detached.starts").prints("once\n")
}

func TestDrainingEndsAtItsTimeoutOrASecondSignal(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal, "drain_timeout: 200ms")
	inBox := agentRig{gateway: g, agent: g.as(alice, "default")}
	hold := func() *liveRun {
		held := inBox.startRun("echo open; cat")
		testrig.Eventually(t, "the command", func() bool { return held.stdout.String() != "" })
		return held
	}
	held := hold()
	if status := g.stop(); status != 0 {
		t.Errorf("after the timeout the status is %d", status)
	}
	held.wait().fails(255, "the gateway is shutting down")
	wantPhrases(t, g.log(), "outlasted drain_timeout")

	g.configure("drain_timeout: 1h")
	g.start()
	held = hold()
	must(t, g.cmd.Process.Signal(syscall.SIGTERM))
	testrig.Eventually(t, "the drain", func() bool { return strings.Contains(g.log(), "timeout=1h") })
	time.Sleep(time.Second) // until then it would count as the same signal
	if status := g.stop(); status != 143 {
		t.Errorf("after a second signal the status is %d", status)
	}
	held.wait().fails(255)

	g.start()
	held = hold()
	must(t, g.cmd.Process.Signal(syscall.SIGINT))
	if status := g.awaitExit(); status != 0 {
		t.Errorf("after SIGINT the status is %d", status)
	}
	held.wait().fails(255, "the gateway is shutting down")
}
