package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"devgate/internal/testing/modeltest"
)

func TestToolsAndRunAsAreEnforced(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onDocker, "chat", `
templates: {default: {users: [{name: analyst}], workspace: {out: {dir: true, owner: analyst}, secret: {content: hush, mode: "0600"}}}}
agents: {reader: {tools: [read_file]}, mute: {tools: []}, analyst: {run_as: analyst}, ghost: {run_as: nobody-here}}`)
	useAs := func(agent, tool string, args toolArgs) string {
		t.Helper()
		a.model.Script(modeltest.Call(tool, args), modeltest.Text("done"))
		a.agent.ssh("run --agent " + agent + " try").prints("done\n")
		return a.lastRequest().Last().Text
	}

	wantPhrases(t, useAs("reader", "exec_command", toolArgs{"cmd": "touch ran"}), "no tool", "the tools are: read_file")
	if r := a.lastRequest(); !slices.Equal(r.Tools, []string{"read_file"}) || strings.Contains(r.Instructions, "exec_command") {
		t.Errorf("the reader has %v, and is told %s", r.Tools, r.Instructions)
	}
	wantPhrases(t, useAs("mute", "write_file", toolArgs{"path": "ran", "content": ""}), "no tools")
	a.agent.ssh("run --agent reader --term x try").fails(1, "lacks write_stdin")

	wantPhrases(t, useAs("analyst", "exec_command", toolArgs{"cmd": "id -un; touch ran out/made"}), "analyst\n", "Permission denied")
	wantPhrases(t, useAs("analyst", "read_file", toolArgs{"path": "secret"}), "permission denied")
	wantPhrases(t, useAs("analyst", "write_file", toolArgs{"path": "ran", "content": ""}), "permission denied")
	a.model.Script(modeltest.Text("done"))
	a.agent.ssh("run --agent analyst --check test $(id -un) = analyst -- try").ok()

	// A shell of root's from an earlier run is not the analyst's to type in.
	shell := useAs("default", "exec_command", toolArgs{"cmd": "sh", "tty": true, "yield_time_ms": 1})
	session := regexp.MustCompile(`session ID (\d+)`).FindStringSubmatch(shell)[1]
	wantPhrases(t, useAs("analyst", "write_stdin", toolArgs{"session_id": session, "chars": "touch ran\n"}), "has ended or never was")
	a.box.ssh("test ! -e ran && stat -c %U out/made").prints("analyst\n")
	a.agent.ssh("run --agent ghost try").fails(1, "run_as nobody-here", "no user")
}

func TestAgentUsesTheTerminalThatItIsHandedAndRunsCallsSideBySide(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	a.agent.ssh("term start mine sh").ok()
	a.agent.ssh("term send mine kept=4$((1+1)); echo before-$kept").ok()
	typing := toolArgs{"session_id": 0, "chars": "echo typed-$kept\n", "yield_time_ms": 60000}
	wantPhrases(t, a.use("write_stdin", typing), "never was")

	a.model.Script(modeltest.Call("write_stdin", typing), modeltest.Func(func(r modeltest.Request) modeltest.Reply {
		if !strings.Contains(r.Last().Text, "typed-42") { // a busy machine's shell is slow
			a.model.Script(modeltest.Call("write_stdin", toolArgs{"session_id": 0}), modeltest.Status(400))
			return execCall("sleep 5")
		}
		return modeltest.Status(400)
	}))
	a.agent.ssh("run --term mine look").fails(1, "400")
	wantPhrases(t, a.lastRequest().Last().Text, "before-42", "typed-42")
	wantPhrases(t, a.agent.ssh("term ls --json").ok(), `"mine"`, `"running"`)

	// Each of the commands ends only once the other has begun. The edit waits for both, and the read for the edit.
	meet := func(self, other string) string {
		return fmt.Sprintf("touch %s; until [ -e %s ]; do sleep 0.05; done; sleep 0.2; echo %[1]s >>both", self, other)
	}
	a.model.Script(modeltest.Calls(
		execCall(meet("left", "right")).Calls[0], execCall(meet("right", "left")).Calls[0],
		modeltest.ToolCall("edit_file", toolArgs{"path": "both", "old_string": "left", "new_string": "LEFT"}),
		modeltest.ToolCall("read_file", toolArgs{"path": "both"}),
		modeltest.ToolCall("update_plan", `{"plan": [{"step": "Meet", "status": "completed"}]}`),
		modeltest.ToolCall("update_plan", `{"plan": [{"step": "Part", "status": "soon"}]}`),
	), modeltest.Text("done"))
	wantPhrases(t, a.agent.ssh("run --new --json meet").ok(), `"step":"Meet"`)
	results := a.wantAnswered()
	wantPhrases(t, results[3], "LEFT", "right")
	wantPhrases(t, results[5], "item 1", "in_progress")
}
