package e2e

import (
	"strings"
	"testing"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

func TestRunWaitsForApprovalAcrossRestarts(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat", "agents: {default: {approve: [exec_command, write_file, mcp__typo], allow_commands: [echo]}}")
	waiting := func(r result, phrases ...string) {
		t.Helper()
		r.fails(4, append(phrases, "runs approve")...)
	}
	a.model.Script(
		execCall("echo hi; touch denied"),
		modeltest.Calls(execCall("echo free").Calls[0], execCall("echo >>one").Calls[0], execCall("echo >>two").Calls[0]),
		execCall("echo >>three"), modeltest.Call("write_file", toolArgs{"path": "cancelled", "content": "x"}), modeltest.Text("afresh"),
	)
	run := a.agent.ssh("run --json work")
	waiting(run, "touch denied", "mcp__typo of approve matches none")
	first, last := runEvents(t, run.stdout)
	if wantPhrases(t, run.stdout, `"approval.requested"`); last.Status != "waiting" || strings.Contains(run.stdout, "tool.started") {
		t.Errorf("the events are %s", run.stdout)
	}
	a.kill()
	a.start()
	wantPhrases(t, a.agent.ssh("runs show --json last").ok(), `"status":"waiting"`, `"name":"exec_command"`, "touch denied")
	a.agent.ssh("run another").fails(75, first.Run, "runs deny")
	a.as(bob, "agent").ssh("runs approve "+first.Run).fails(1, "there is no run")
	a.agent.ssh("runs approve --call other last").fails(1, "waits for the call")
	waiting(a.agent.ssh("runs resume last"), "touch denied")
	a.box.ssh("ls -A").prints("")

	waiting(a.agent.ssh("runs deny last not in Bob's box"), ">>one")
	wantPhrases(t, a.lastRequest().Last().Text, "has denied", "not in Bob's box")
	waiting(a.agent.ssh("runs approve last"), ">>two")
	a.box.ssh("ls").prints("one\n")
	wantPhrases(t, a.agent.ssh("runs show last").ok(), `"cmd":"echo >>two"`)
	waiting(a.agent.ssh("runs approve --always last"), "Write cancelled")
	wantPhrases(t, a.wantAnswered()[1], "free")

	a.agent.ssh("runs cancel last").ok()
	a.agent.ssh("runs approve last").fails(1, "waits for no approval")
	a.agent.ssh("run next").prints("afresh\n")
	wantPhrases(t, a.wantAnswered()[5], "was not run")
	a.box.ssh("ls; cat one two three | wc -l").prints("one\nthree\ntwo\n3\n")
	wantPhrases(t, a.agent.ssh("audit --event approval").ok(), "allowed=false", "always=true")

	// "Always" ended with its run, and a detached run stays so.
	a.model.Script(execCall(gated("slow")), modeltest.Text("done"))
	id := a.detach("again")
	waiting(a.agent.ssh("runs attach " + id))
	approver := a.startRun("runs approve " + id)
	a.awaitFile("slow.starts")
	approver.disconnect()
	a.kill()
	a.start()
	a.box.ssh("touch slow.go").ok()
	a.agent.ssh("runs attach " + id).prints("done\n")
	a.box.ssh("cat slow.starts").prints("once\n")

	// A question that is open in an editor outlasts the gateway too.
	a.model.Script(execCall("touch asked"), modeltest.Text("answered"))
	a.startEditor("/nowhere").prompt("ask")
	testrig.Eventually(t, "the question", func() bool { return strings.Contains(a.agent.ssh("runs show last").ok(), "touch asked") })
	a.kill()
	a.start()
	a.agent.ssh("runs approve last").prints("answered\n")
	a.box.ssh("test -e asked").ok()
}
