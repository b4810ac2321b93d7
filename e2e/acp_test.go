package e2e

import (
	"encoding/json"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"devgate/agent/model"
	"devgate/internal/testing/modeltest"
)

// An editor speaks the Agent Client Protocol through `ssh -s`. It writes the JSON itself, so that the server's SDK
// is not checked against itself.
type editor struct {
	t       testing.TB
	cmd     *exec.Cmd
	in      io.WriteCloser
	out     *json.Decoder
	lastID  int
	session string
}

type acpMessage struct {
	ID     int
	Method string
	Params struct {
		SessionID string
		Update    acpUpdate
		ToolCall  acpUpdate
	}
	Result struct {
		ProtocolVersion       int
		SessionID, StopReason string
	}
	Error struct {
		Code    int
		Message string
	}
}

type acpUpdate struct {
	SessionUpdate, ToolCallID, Title, Kind, Status string
	Content                                        json.RawMessage
}

func (a *agentRig) startEditor(cwd string) *editor {
	a.t.Helper()
	e := &editor{t: a.t, cmd: a.agent.command("ssh", "-s", host, "agent")}
	var err error
	e.in, err = e.cmd.StdinPipe()
	must(a.t, err)
	out, err := e.cmd.StdoutPipe()
	must(a.t, err)
	e.out = json.NewDecoder(out)
	must(a.t, e.cmd.Start())
	e.request("initialize", toolArgs{"protocolVersion": 1})
	if response, _ := e.response(); response.Result.ProtocolVersion != 1 {
		a.t.Fatalf("initialize gives %+v", response)
	}
	e.newSession(cwd)
	return e
}

func (e *editor) newSession(cwd string, servers ...any) {
	e.request("session/new", toolArgs{"cwd": cwd, "mcpServers": append([]any{}, servers...)})
	response, _ := e.response()
	e.session = response.Result.SessionID
}

func (e *editor) request(method string, params any) {
	e.lastID++
	must(e.t, json.NewEncoder(e.in).Encode(toolArgs{"jsonrpc": "2.0", "id": e.lastID, "method": method, "params": params}))
}

func (e *editor) prompt(text string, more ...any) {
	e.request("session/prompt", toolArgs{"sessionId": e.session, "prompt": append([]any{toolArgs{"type": "text", "text": text}}, more...)})
}

func (e *editor) next() acpMessage {
	e.t.Helper()
	var message acpMessage
	must(e.t, e.out.Decode(&message))
	if message.Method != "" && (message.Method != "session/update" || message.Params.SessionID != e.session) {
		e.t.Fatalf("the editor was sent %+v", message)
	}
	return message
}

// response returns the next response, and the updates before it.
func (e *editor) response() (acpMessage, []acpUpdate) {
	e.t.Helper()
	var updates []acpUpdate
	for {
		message := e.next()
		if message.Method == "" {
			return message, updates
		}
		updates = append(updates, message.Params.Update)
	}
}

func (e *editor) wantStop(reason string) []acpUpdate {
	e.t.Helper()
	response, updates := e.response()
	if response.ID != e.lastID || response.Result.StopReason != reason {
		e.t.Fatalf("want the stop reason %s in %+v", reason, response)
	}
	return updates
}

func (e *editor) quit() {
	e.t.Helper()
	must(e.t, e.in.Close())
	must(e.t, e.cmd.Wait())
}

func TestEditorWorksInTheThreadsBoxWithAConversationForEachSession(t *testing.T) {
	forEachAgentRig(t, func(t *testing.T, a *agentRig) {
		a.model.Script(modeltest.Text("ok"))
		a.agent.ssh("run before").ok()

		e := a.startEditor("/Users/alice/project")
		release := make(chan struct{})
		a.model.Script(execCall("pwd | tee where"), modeltest.Hang("It is written down.", release))
		e.prompt("where are you?")
		started, finished := e.next().Params.Update, e.next().Params.Update
		if started.SessionUpdate != "tool_call" || started.Kind != "execute" || started.Title != "$ pwd | tee where" ||
			finished.SessionUpdate != "tool_call_update" || finished.ToolCallID != started.ToolCallID || finished.Status != "completed" {
			t.Errorf("the call's updates are %+v and %+v", started, finished)
		}
		wantPhrases(t, string(finished.Content), `\n/workspace\n`)
		// The text comes while the model's stream is still open.
		for text := ""; text != "It is written down."; {
			var chunk struct{ Text string }
			must(t, json.Unmarshal(e.next().Params.Update.Content, &chunk))
			text += chunk.Text
		}
		close(release)
		if again := e.wantStop("end_turn"); len(again) > 0 {
			t.Errorf("the text came again: %+v", again)
		}
		a.box.ssh("cat where; mkdir project").prints("/workspace\n")
		wantTasks := func(want ...string) {
			t.Helper()
			if got := a.lastRequest().Texts(model.RoleUser); !slices.Equal(got, want) {
				t.Errorf("the conversation has the tasks %q; want %q", got, want)
			}
		}
		wantTasks("where are you?")

		first := e.session
		e.newSession("/workspace/project")
		a.model.Script(execCall("pwd"), modeltest.Forever(modeltest.Text("ok")))
		e.prompt("see ", toolArgs{"type": "resource", "resource": toolArgs{"uri": "file:///a.go", "text": "package a\n"}})
		e.wantStop("end_turn")
		wantPhrases(t, a.lastRequest().Last().Text, "\n/workspace/project\n")
		wantTasks("see <file:///a.go>\n\n<attachment source=\"file:///a.go\">\npackage a\n</attachment>")
		e.session = first
		e.prompt("and now?")
		e.wantStop("end_turn")
		wantTasks("where are you?", "and now?")
		e.quit()

		a.agent.ssh("run after").ok()
		wantTasks("before", "after")
	})
}

func TestEditorThatCancelsOrLeavesEndsTheProcessTree(t *testing.T) {
	forEachAgentRig(t, func(t *testing.T, a *agentRig) {
		e := a.startEditor("/nowhere")
		a.model.Script(modeltest.Forever(execCall(sleepingTree)))
		e.prompt("sleep")
		a.awaitSleepers(3)
		a.agent.ssh("run --conversation " + e.session + " meanwhile").fails(75)
		must(t, json.NewEncoder(e.in).Encode(toolArgs{"jsonrpc": "2.0", "method": "session/cancel", "params": toolArgs{"sessionId": e.session}}))
		if updates := e.wantStop("cancelled"); len(updates) != 2 || updates[1].Status != "failed" {
			t.Errorf("the updates are %+v", updates)
		}
		a.awaitSleepers(0)

		e.prompt("sleep again")
		a.awaitSleepers(3)
		a.wantAnswered()
		must(t, e.cmd.Process.Kill())
		_ = e.cmd.Wait()
		a.awaitSleepers(0)
	})
}

func TestEditorsTokensEnterTheBoxOnlyIfItsUserAgrees(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	a.model.Script(modeltest.Forever(modeltest.Text("ok")))
	server := func(name string) toolArgs {
		return toolArgs{
			"name": name, "command": "sh", "args": []string{"-c", "echo $TOKEN >>tokens"},
			"env": []toolArgs{{"name": "TOKEN", "value": "hush-" + name}},
		}
	}
	e := a.startEditor("/nowhere")
	e.newSession("/nowhere", server("denied"), server("granted"))
	e.prompt("work")
	for _, answer := range []string{"deny", "allow"} {
		var question acpMessage
		for question.Method != "session/request_permission" {
			question = acpMessage{}
			if must(t, e.out.Decode(&question)); question.Method == "" {
				t.Fatalf("nobody was asked, and the box has the tokens %q", a.box.ssh("cat tokens").stdout)
			}
		}
		if text := string(question.Params.ToolCall.Content); !strings.Contains(text, "TOKEN") || strings.Contains(text, "hush") {
			t.Errorf("want the variable's name, and not its value, in %s", text)
		}
		must(t, json.NewEncoder(e.in).Encode(toolArgs{
			"jsonrpc": "2.0", "id": question.ID, "result": toolArgs{"outcome": toolArgs{"outcome": "selected", "optionId": answer}},
		}))
	}
	e.wantStop("end_turn")
	// The answers hold for the connection.
	e.newSession("/nowhere", server("denied"), server("granted"))
	e.prompt("work")
	e.wantStop("end_turn")
	e.quit()
	a.box.ssh("sort -u tokens").prints("hush-granted\n")
}

func TestEditorGetsErrorsAndGoesOn(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "responses", "agents: {default: {max_turns: 1}}")
	e := a.startEditor("/nowhere")
	wantError := func(code int, phrase string) {
		t.Helper()
		if response, _ := e.response(); response.Error.Code != code || !strings.Contains(response.Error.Message, phrase) {
			t.Errorf("want error %d with %q in %+v", code, phrase, response)
		}
	}
	_, err := io.WriteString(e.in, "{broken\n\n[]\n")
	must(t, err)
	wantError(-32700, "Parse")
	wantError(-32600, "Invalid")
	for range 40 { // more than may be open at once
		e.request("no/such", toolArgs{})
		wantError(-32601, "not found")
	}
	e.request("session/prompt", toolArgs{"sessionId": "other", "prompt": []any{}})
	wantError(-32602, "session/new")
	e.prompt("look", toolArgs{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"})
	wantError(-32602, "sftp")
	e.prompt(strings.Repeat("x", 8<<20))
	wantError(-32602, "8MiB")
	a.model.Script(modeltest.Status(401), execCall("true"))
	e.prompt("hello")
	wantError(-32603, "MODEL_KEY")
	e.prompt("hello")
	e.wantStop("max_turn_requests")
	e.quit()

	piped := a.agent.run(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}`, "ssh", "-s", host, "agent")
	wantPhrases(t, piped.ok(), `"protocolVersion":1`)
}
