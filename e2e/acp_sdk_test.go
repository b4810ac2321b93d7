package e2e

import (
	"bytes"
	"image"
	"image/png"
	"path/filepath"
	"testing"

	"devgate/agent/model"
	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

// whereServer is an MCP server with one tool, which says where it runs.
const whereServer = `import json, os, sys
for line in sys.stdin:
    m = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "in " + os.getcwd()}]},
    }.get(m["method"])
    if "id" in m:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": m["id"], **reply}), flush=True)
`

func TestOfficialACPClientDoesRealWork(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "python3")
	python := []string{"PYTHONPATH=" + cachedClient(t, "agent-sdks"), "python3"}
	a := startAgentRig(t, onDocker, "responses", "agents: {default: {approve: [exec_command]}}")
	a.box.run(whereServer, "ssh", host, `cat >server.py; printf 'one\n-- two\n' >notes`).ok()
	a.model.Script(modeltest.Forever(modeltest.Text("ok")))
	for _, line := range []string{"run --conversation side apart", "run forgotten", "run --new before"} {
		a.agent.ssh(line).ok()
	}
	var picture bytes.Buffer
	must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))))
	writeFile(t, filepath.Join(a.agent.dir, "picture"), picture.String())
	script, err := filepath.Abs("testdata/clients/use_acp.py")
	must(t, err)

	a.model.Script(
		modeltest.Call("update_plan", `{"plan": [{"step": "Fix", "status": "in_progress"}]}`),
		execCall("touch denied"), execCall("touch first"), execCall("touch second"),
		modeltest.Call("edit_file", toolArgs{"path": "notes", "old_string": "-- two", "new_string": "three"}),
		modeltest.Call("mcp__mine__where", "{}"), modeltest.Forever(modeltest.Text("ok")),
	)
	const asked, plan = " ['allow_always', 'allow_once', 'reject_once']\n", "plan [('Fix', 'in_progress')]\n"
	const diff = `diff /workspace/notes 'one\n-- two\n' 'one\nthree\n'` + "\n"
	a.agent.run("", "env", append(python, script, "picture")...).prints(
		plan + "asked touch denied" + asked + "asked touch first" + asked + diff + "stop end_turn\n" +
			"sessions ['its own', 'default', 'side']\nuser before\nuser fix it\n" + plan + diff + "stop end_turn\n")

	a.box.ssh("ls; cat notes").prints("first\nnotes\nsecond\nserver.py\none\nthree\n")
	results := a.wantAnswered()
	wantPhrases(t, results[1], "denied")
	wantPhrases(t, results[5], "in /workspace")
	r := a.lastRequest()
	if task := r.Messages[0]; len(task.Images) != 1 || !bytes.Equal(task.Images[0].Data, picture.Bytes()) || len(r.Texts(model.RoleUser)) != 2 {
		t.Errorf("the model was sent %.2000s", r.Body)
	}
}
