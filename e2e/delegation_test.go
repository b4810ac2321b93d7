package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"devgate/agent/model"
	"devgate/internal/testing/modeltest"
)

func TestSubagentsAndHandoffsAreCoveredByAllThatCoversARun(t *testing.T) {
	t.Parallel()
	small := modeltest.New(t)
	a := startAgentRig(t, onLocal, "responses", fmt.Sprintf(`
models: {small: {base_url: %q, model: tiny, temperature: 0, reasoning_effort: low, extra_body: {top_k: 20, options: {think: false}}}}
agents:
  default: {subagents: [scout], handoffs: [writer], approve: ["exec_command:rm"]}
  scout: {model: small, description: Finds things., instructions: Scout well., tools: [exec_command], max_turns: 4}
  writer: {model: small, instructions: Write well., tools: [read_file, exec_command]}`, small.URL))
	task := func(description string) modeltest.Reply {
		return modeltest.Call("task", toolArgs{"agent": "scout", "description": description})
	}
	newest := func() modeltest.Request { return small.Requests()[len(small.Requests())-1] }

	t.Run("approval, crash, cancel and resume", func(t *testing.T) {
		a.model.Script(task("find it"), echoResult())
		small.Script(execCall("rm -f x; "+gated("a")), execCall(gated("b")), modeltest.Text("found it"))
		id := a.detach("a private task")
		a.agent.ssh("runs attach "+id).fails(4, "rm -f x")
		a.agent.ssh("runs approve --detach " + id).ok()
		a.awaitFile("a.starts")
		a.kill()
		a.start()
		a.box.ssh("touch a.go").ok()
		a.awaitFile("b.starts")
		a.agent.ssh("runs cancel " + id).ok()
		a.box.ssh("! grep -qs 'b[.]go' /proc/[0-9]*/cmdline").ok()
		a.agent.ssh("runs resume " + id).prints("found it\n")
		a.box.ssh("cat a.starts b.starts").prints("once\nonce\n")

		sub := newest()
		wantPhrases(t, string(sub.Body), "Scout well.", "find it", "a ended", "Interrupted",
			`"temperature":0`, `"reasoning_effort":"low"`, `"top_k":20`, `"options":{"think":false}`)
		if !slices.Equal(sub.Tools, []string{"exec_command"}) || strings.Contains(string(sub.Body), "a private task") || sub.Authorization != "" {
			t.Errorf("the subagent was sent %s", sub.Body)
		}
		if parent := a.lastRequest(); len(parent.Messages) != 3 || !strings.Contains(parent.Instructions, "scout: Finds things.") {
			t.Errorf("the parent was sent %s", parent.Body)
		}
		if run := a.showRun(id); run.Turns != 5 || run.Usage.Input != 500 {
			t.Errorf("the run is %+v", run)
		}
		wantPhrases(t, a.agent.ssh("usage --json --by model").ok(), `"model":"small","input_tokens":300`)
	})
	t.Run("limits", func(t *testing.T) {
		small.Script(modeltest.Forever(execCall("echo >>turns")))
		a.model.Script(modeltest.Call("task", toolArgs{"agent": "writer", "description": "x"}), task("loop"), echoResult())
		wantPhrases(t, a.agent.ssh("run --new work").ok(), "subagent reached its limit")
		wantPhrases(t, a.wantAnswered()[0], "the subagents are: scout")
		a.model.Script(task("loop"), modeltest.Text("moved on"))
		a.agent.ssh("run --max-turns 3 work").fails(3, "limit of turns (3)")
		a.box.ssh("wc -l <turns").prints("6\n")
		a.agent.ssh("run something else").prints("moved on\n")
		a.wantAnswered()
	})
	t.Run("handoff", func(t *testing.T) {
		a.model.Script(modeltest.Call("transfer_to_writer", "{}"))
		small.Script(execCall("rm turns"), modeltest.Text("written"))
		a.agent.ssh("run --new write a poem").fails(4, "rm turns")
		a.kill()
		a.start()
		a.agent.ssh("runs approve last").prints("written\n")
		if r := newest(); r.Texts(model.RoleUser)[0] != "write a poem" || !strings.Contains(r.Instructions, "Write well.") || len(r.Tools) != 2 {
			t.Errorf("the writer was sent %s", r.Body)
		}
	})
}
