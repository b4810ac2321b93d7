package e2e

import (
	"os"
	"strings"
	"testing"

	"devgate/internal/testing/modeltest"
)

const guardrail = `#!/bin/sh
input=$(cat)
printf '%s\n' "$input" >>"$0.log"
rewrite() { printf '{"decision": "rewrite", "%s": %s}' "$1" "$2"; }
case $1:$input in
"$1":*"refuse-$1"*) echo '{"decision": "refuse", "reason": "against the rules"}' ;;
"$1":*"crash-$1"*) echo private-detail >&2; exit 3 ;;
"$1":*"babble-$1"*) echo yes ;;
run:*rewrite-run*) rewrite task '"a better task"' ;;
tool:*rewrite-tool*) rewrite arguments '{"cmd": "echo rewritten"}' ;;
tool:*escalate*) rewrite arguments '{"cmd": "rm precious"}' ;;
result:*hunter2*) rewrite output '"[redacted]"' ;;
answer:*hunter2*) rewrite answer '"no comment"' ;;
esac
`

func TestHooksAllowRefuseAndRewrite(t *testing.T) {
	t.Parallel()
	hook := t.TempDir() + "/hook"
	writeFile(t, hook, guardrail)
	must(t, os.Chmod(hook, 0o700))
	a := startAgentRig(t, onLocal, "chat", strings.ReplaceAll(`
agents:
  default:
    approve: ["exec_command:rm"]
    hooks:
      before_run: [{program: HOOK, args: [run]}]
      before_tool: [{program: HOOK, args: [tool]}]
      after_tool: [{program: HOOK, args: [result]}]
      before_answer: [{program: HOOK, args: [answer]}]
  lacks: {hooks: {after_tool: [{program: python3}]}}
  hangs: {hooks: {before_run: [{program: /bin/sh, args: [-c, "sleep 600; true"], timeout: 1s}]}}`, "HOOK", hook))

	wantPhrases(t, a.log(), "a hook of agent lacks cannot run")
	a.agent.ssh("run refuse-run").fails(1, "before_run hook refused", "against the rules")
	a.agent.ssh("run babble-run").fails(1, "it failed")
	a.agent.ssh("run --agent hangs work").fails(1, "no answer in time")
	crashed := a.agent.ssh("run crash-run")
	if crashed.fails(1, "gateway's log"); strings.Contains(crashed.stderr, "private-detail") || !strings.Contains(a.log(), "private-detail") {
		t.Errorf("a hook's stderr is for the operator alone: %v", crashed)
	}
	wantBoxes(a.agent, "")

	a.box.ssh("echo hunter2 >precious").ok()
	a.model.Script(
		execCall("touch refuse-tool"), execCall("touch crash-tool"), execCall("touch rewrite-tool"), execCall("cat precious"),
		execCall("printf refuse-%s result"), modeltest.Text("it is hunter2"),
	)
	run := a.agent.ssh("run --json rewrite-run")
	if _, last := runEvents(t, run.ok()); last.Output != "no comment" || strings.Contains(run.stdout+run.stderr, "hunter2") {
		t.Errorf("what the hooks took out reached the user: %v", run)
	}
	for i, phrase := range []string{"against the rules", "it failed", "Output:\nrewritten", "[redacted]", "withheld"} {
		wantPhrases(t, a.wantAnswered()[i], phrase)
	}
	if r := a.lastRequest(); r.Messages[0].Text != "a better task" || strings.Contains(string(r.Body), "hunter2") {
		t.Errorf("the model was sent %s", r.Body)
	}
	wantPhrases(t, readFile(t, hook+".log"), `"hook":"before_tool","owner":"alice","thread":"default","run":"`, `"tool":"exec_command"`)

	a.model.Script(modeltest.Text("refuse-answer"))
	refused := a.agent.ssh("run speak")
	if refused.fails(1, "before_answer"); strings.Contains(refused.stdout+refused.stderr, "refuse-answer") {
		t.Errorf("a refused answer was shown: %v", refused)
	}
	a.model.Script(execCall("echo escalate"))
	a.agent.ssh("run work").fails(4, "rm precious")
	a.box.ssh("ls").prints("precious\n")
}
