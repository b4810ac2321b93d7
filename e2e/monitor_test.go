package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"devgate/agent/model"
	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

// get returns the status and the body of a page of the monitor, as "200 ok\n".
func get(t testing.TB, port int, path string) string {
	t.Helper()
	response, err := http.Get("http://" + loopback(port) + path)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

// A collector keeps what it is sent over OTLP.
type collector struct {
	*httptest.Server
	mu    sync.Mutex
	raw   []byte
	spans []*tracepb.Span
}

const collectorKey = "Bearer collector,key"

func startCollector(t testing.TB) *collector {
	c := &collector{}
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var data tracepb.TracesData
		switch {
		case r.Header.Get("Authorization") != collectorKey:
			w.WriteHeader(http.StatusUnauthorized)
			return
		case r.URL.Path != "/v1/traces" || r.Header.Get("Content-Type") != "application/x-protobuf" || proto.Unmarshal(body, &data) != nil:
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.raw = append(c.raw, body...)
		for _, origin := range data.GetResourceSpans() {
			for _, scope := range origin.GetScopeSpans() {
				c.spans = append(c.spans, scope.GetSpans()...)
			}
		}
	}))
	t.Cleanup(c.Close)
	return c
}

func (c *collector) environment() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + c.URL, "OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20collector%2Ckey"}
}

// outline lists the spans below parent by their start, each with the message of its status.
func (c *collector) outline(parent []byte, indent string) string {
	spans := slices.Clone(c.spans)
	slices.SortFunc(spans, func(a, b *tracepb.Span) int { return int(a.GetStartTimeUnixNano() - b.GetStartTimeUnixNano()) })
	text := ""
	for _, span := range spans {
		if slices.Equal(span.GetParentSpanId(), parent) {
			text += indent + strings.TrimSpace(span.GetName()+" "+span.GetStatus().GetMessage()) + "\n" + c.outline(span.GetSpanId(), indent+"  ")
		}
	}
	return text
}

func TestMetricsAndTracesTellOfWorkAndHoldNoneOfItsText(t *testing.T) {
	t.Parallel()
	port, traces, endpoint := freePort(), startCollector(t), modeltest.New(t)
	g := newGateway(t, onLocal, fmt.Sprintf(`{metrics_listen: %q, models: {default: {base_url: %q, model: scripted, api_key_env: MODEL_KEY}},
		agents: {default: {subagents: [scout]}, scout: {}}, templates: {default: {warm: 1}, broken: {backend: local, warm: 0, setup: ["false"]}}}`, loopback(port), endpoint.URL))
	g.env = append(append(g.env, traces.environment()...), "MODEL_KEY="+modeltest.Key)
	g.start()
	g.awaitWarm()
	agent := g.as(alice, "agent+payroll")

	counted := func(reply modeltest.Reply) modeltest.Reply {
		reply.Usage = model.Usage{Input: 100, Cached: 40, Output: 7}
		return reply
	}
	endpoint.Script(
		counted(execCall("echo PRIVATE")), counted(modeltest.Call("PRIVATE", toolArgs{})),
		counted(modeltest.Call("task", toolArgs{"agent": "scout", "description": "PRIVATE"})), counted(modeltest.Text("PRIVATE")),
		counted(modeltest.Text("PRIVATE")), modeltest.Reply{Status: http.StatusForbidden, Text: "PRIVATE"},
	)
	agent.ssh("run PRIVATE").prints("PRIVATE\n")
	agent.ssh("box stop").ok()
	agent.ssh("run PRIVATE").fails(1, "PRIVATE")
	agent.ssh("box create --template broken other").fails(1)
	g.as(stranger, "agent").ssh("whoami").fails(255)

	g.awaitWarm()

	var metrics string
	testrig.Eventually(t, "the clients to be gone", func() bool {
		metrics = get(t, port, "/metrics")
		return strings.Contains(metrics, "devgate_connections 0\n") && strings.Contains(metrics, `devgate_logins_total{result="refused"} 1`+"\n")
	})
	for line := range strings.Lines(`devgate_logins_total{result="ok"} 4
devgate_boxes{backend="local",state="running"} 1
devgate_boxes{backend="local",state="stopped"} 0
devgate_box_start_seconds_count{backend="local",kind="warm"} 1
devgate_warm_boxes{template="default"} 1
devgate_warm_boxes_wanted{template="default"} 1
devgate_box_start_seconds_count{backend="local",kind="existing"} 1
devgate_runs_active 0
devgate_runs_total{code="",status="completed"} 1
devgate_runs_total{code="model_failed",status="failed"} 1
devgate_run_seconds_count 2
devgate_model_calls_total{model="default",result="ok"} 5
devgate_tokens_total{kind="input",model="default"} 500
devgate_tokens_total{kind="cached",model="default"} 200
devgate_tokens_total{kind="output",model="default"} 35
devgate_tool_calls_total{kind="execute",result="ok"} 1
devgate_tool_calls_total{kind="other",result="failed"} 1
devgate_errors_total{source="box_start"} 1
devgate_errors_total{source="model"} 1
devgate_errors_total{source="log"} 0
`) {
		wantPhrases(t, metrics, line)
	}
	for _, private := range []string{alice, "payroll", "PRIVATE"} {
		if strings.Contains(metrics, private) {
			t.Errorf("the metrics name %s", private)
		}
	}
	wantPhrases(t, get(t, port, "/healthz")+get(t, port, "/readyz")+get(t, port, "/debug/pprof/"), "200 ok\n200 ready\n404 ")

	g.stop() // which sends the last spans
	traces.mu.Lock()
	defer traces.mu.Unlock()
	const want = `invoke_agent default
  chat scripted
  execute_tool exec_command
  chat scripted
  execute_tool unknown tool_failed
  chat scripted
  execute_tool task
    chat scripted
  chat scripted
invoke_agent default model_failed
  chat scripted model_failed
`
	if got := traces.outline(nil, ""); got != want {
		t.Errorf("the spans are\n%swant\n%s", got, want)
	}
	wantPhrases(t, string(traces.raw), "service.name", "payroll", "gen_ai.usage.input_tokens")
	for _, private := range []string{"PRIVATE", modeltest.Key} {
		if strings.Contains(string(traces.raw), private) {
			t.Errorf("the spans hold %s", private)
		}
	}
}
