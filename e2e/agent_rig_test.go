package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"devgate/agent/model"
	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

// An agentRig is a gateway with a scripted model, and alice's two logins to the thread "default".
type agentRig struct {
	*gateway
	model      *modeltest.Server
	agent, box *client
}

func startAgentRig(t testing.TB, on target, api string, configs ...string) *agentRig {
	t.Helper()
	endpoint := modeltest.New(t)
	models := fmt.Sprintf("models: {default: {base_url: %q, api: %s, model: scripted, api_key_env: MODEL_KEY}}", endpoint.URL, api)
	g := newGateway(t, on, append([]string{models}, configs...)...)
	g.env = append(g.env, "MODEL_KEY="+modeltest.Key)
	g.start()
	return &agentRig{gateway: g, model: endpoint, agent: g.as(alice, "agent"), box: g.as(alice, "default")}
}

// forEachAgentRig runs test on both backends, each with one of the two APIs.
func forEachAgentRig(t *testing.T, test func(*testing.T, *agentRig), configs ...string) {
	t.Helper()
	t.Parallel()
	for on, api := range map[target]string{onDocker: "responses", onLocal: "chat"} {
		t.Run(string(on), func(t *testing.T) {
			t.Parallel()
			test(t, startAgentRig(t, on, api, configs...))
		})
	}
}

type toolArgs = map[string]any

// execCall runs a command, and waits for as long as it takes.
func execCall(cmd string) modeltest.Reply {
	return modeltest.Call("exec_command", toolArgs{"cmd": cmd, "yield_time_ms": 600000})
}

// echoResult answers with the result of the last call.
func echoResult() modeltest.Reply {
	return modeltest.Func(func(r modeltest.Request) modeltest.Reply { return modeltest.Text(r.Last().Text) })
}

// lastRequest returns the newest request to the model.
func (a *agentRig) lastRequest() modeltest.Request {
	a.t.Helper()
	requests := a.model.Requests()
	if len(requests) == 0 {
		a.t.Fatal("the model was never asked")
	}
	return requests[len(requests)-1]
}

// use has the agent make one call in a run of its own, and returns the result that the model got.
func (a *agentRig) use(tool string, args any) string {
	a.t.Helper()
	a.model.Script(modeltest.Call(tool, args), modeltest.Text("done"))
	a.agent.ssh("run use " + tool).prints("done\n")
	return a.lastRequest().Last().Text
}

// wantAnswered checks that each call in the newest request has one result, and returns the results.
func (a *agentRig) wantAnswered() []string {
	a.t.Helper()
	var calls, answered []string
	for _, message := range a.lastRequest().Messages {
		for _, call := range message.ToolCalls {
			calls = append(calls, call.ID)
		}
		if message.Role == model.RoleTool {
			answered = append(answered, message.CallID)
		}
	}
	if fmt.Sprint(calls) != fmt.Sprint(answered) {
		a.t.Fatalf("the calls are %v, and the results are for %v", calls, answered)
	}
	return a.lastRequest().Texts(model.RoleTool)
}

// sleepingTree is a command that never ends, with a child in a session of its own and one that ignores signals.
const sleepingTree = `echo once >> starts; (setsid sleep 7001 &); (trap '' TERM HUP INT; sleep 7002) & echo sleeping; sleep 7003`

// awaitSleepers waits until the box has this many of the processes that sleepingTree and its like start.
func (a *agentRig) awaitSleepers(count int) {
	a.t.Helper()
	testrig.Eventually(a.t, fmt.Sprintf("%d sleeping processes", count), func() bool {
		listing := a.box.look(`for p in /proc/[0-9]*; do tr '\0' ' ' < $p/cmdline; echo; done 2>/dev/null; true`).ok()
		return strings.Count("\n"+listing, "\nsleep 700") == count
	})
}

// A liveRun is a `run` whose client is still connected, with its stdin open.
type liveRun struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr liveOutput
}

type liveOutput struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *liveOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *liveOutput) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (a *agentRig) startRun(line string, options ...string) *liveRun {
	a.t.Helper()
	r := &liveRun{t: a.t, cmd: a.agent.command("ssh", append(options, host, line)...)}
	r.cmd.Stdout, r.cmd.Stderr = &r.stdout, &r.stderr
	var err error
	r.stdin, err = r.cmd.StdinPipe()
	must(a.t, err)
	must(a.t, r.cmd.Start())
	return r
}

func (r *liveRun) wait() result {
	_ = r.cmd.Wait()
	return result{t: r.t, args: r.cmd.Args, stdout: r.stdout.String(), stderr: r.stderr.String(), status: r.cmd.ProcessState.ExitCode()}
}

func (r *liveRun) disconnect() {
	must(r.t, r.cmd.Process.Kill())
	r.wait()
}

// A runEvent is a line of `run --json`.
type runEvent struct {
	Type, Run, Status, Output string
	Error                     struct{ Code, Message string }
}

// runEvents decodes the lines of `run --json`, and checks that run.finished is the last.
func runEvents(t testing.TB, stdout string) (first, last runEvent) {
	t.Helper()
	lines := strings.Split(strings.TrimSuffix(stdout, "\n"), "\n")
	must(t, json.Unmarshal([]byte(lines[0]), &first))
	must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &last))
	if last.Type != "run.finished" {
		t.Fatalf("run.finished is not last in %s", stdout)
	}
	return first, last
}

func wantPhrases(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("want %q in %.2000q", phrase, text)
		}
	}
}
