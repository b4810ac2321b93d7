package e2e

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"syscall"
	"testing"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

// reload adds to the config, and returns whether the gateway put that in force.
func (g *gateway) reload(config string) bool {
	g.t.Helper()
	count := func(phrase string) int { return strings.Count(g.log(), phrase) }
	done, refused := count("config reloaded"), count("was not reloaded")
	g.configure(config)
	must(g.t, g.cmd.Process.Signal(syscall.SIGHUP))
	testrig.Eventually(g.t, "the reload", func() bool { return count("config reloaded")+count("was not reloaded") > done+refused })
	return count("config reloaded") > done
}

func TestLimitsOfBoxesHoldForEachOwnerAndFollowAReload(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal, `
limits: {boxes: 3, running_boxes: 2, snapshots: 1}
templates: {small: {backend: local}}
owners: {bob: {limits: {running_boxes: 0}, templates: [small]}}`)
	agent, other := g.as(alice, "agent"), g.as(bob, "agent")

	var crowd sync.WaitGroup
	results := make([]result, 6)
	for i := range results {
		crowd.Go(func() { results[i] = agent.ssh(fmt.Sprint("box create --json t", i)) })
	}
	crowd.Wait()
	var made []string
	for i, r := range results {
		if r.status == 0 {
			made = append(made, fmt.Sprint("t", i))
		} else if r.fails(75, "limit of running boxes (2)", "box stop"); !strings.Contains(r.stdout, `"code":"quota"`) {
			t.Errorf("want the code quota from %v", r)
		}
	}
	if len(made) != 2 {
		t.Fatalf("six at once made the boxes %v", made)
	}
	g.as(alice, "third").ssh("true").fails(255, "limit of running boxes")
	agent.ssh("box stop " + made[0]).ok()
	agent.ssh("box fork " + made[0] + " third").ok()
	agent.ssh("box start "+made[0]).fails(75, "running boxes")
	agent.ssh("snapshot create --thread " + made[0] + " one").ok()
	agent.ssh("snapshot create --thread third two").fails(75, "limit of snapshots (1)")
	agent.ssh("snapshot create --thread third --force one").ok()
	agent.ssh("box stop third").ok()
	agent.ssh("box create fourth").fails(75, "limit of boxes (3)", "box rm")

	for _, thread := range []string{"a", "b", "c"} {
		wantPhrases(t, other.ssh("box create --json "+thread).ok(), `"template":"small"`)
	}
	other.ssh("box rm c").ok()
	other.ssh("box create --template default c").fails(1, "not one of yours", "small")
	if listed := other.ssh("templates --json").ok(); strings.Contains(listed, `"default"`) {
		t.Errorf("bob's templates are %s", listed)
	}

	for _, bad := range []string{"limits: {boxes: many}", "{limits: {boxes: 9}, keepalive: 7s}"} {
		if g.reload(bad) {
			t.Errorf("%s was put in force", bad)
		}
		agent.ssh("box create fourth").fails(75, "limit of boxes (3)")
	}
	wantPhrases(t, g.log(), "limits.boxes", "[keepalive] takes a restart")
	if !g.reload(`{keepalive: 30s, caps: {starts: 2}, templates: {slow: {backend: local, setup: ["sleep 600"]}}}`) {
		t.Fatal("a good config was refused")
	}

	// One owner's starts leave room for another's.
	slow := agent.command("ssh", host, "box create --template slow fourth")
	var progress liveOutput
	slow.Stderr = &progress
	must(t, slow.Start())
	testrig.Eventually(t, "the setup", func() bool { return strings.Contains(progress.String(), "sleep 600") })
	agent.ssh("box start third").fails(75, "caps.starts")
	other.ssh("box create c").ok()
	agent.ssh("box rm --force fourth").ok()
	_ = slow.Wait()
	agent.ssh("box start third").ok()
}

func TestRunsAndTokensAreLimitedAndCounted(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat", `
limits: {runs: 1, tokens_per_day: 500}
models: {default: {price: {input: 1000, output: 10000}}}`)
	release := make(chan struct{})
	a.model.Script(modeltest.Hang("first", release), modeltest.Text("bob's"), modeltest.Text("second"))
	a.detach("hold")
	testrig.Eventually(t, "the model to be asked", func() bool { return len(a.model.Requests()) == 1 })
	a.agent.ssh("run --thread b more").fails(75, "limit of runs at once (1)")
	a.as(bob, "agent").ssh("run mine").prints("bob's\n")
	queued := a.startRun("run --conversation b --wait 10m more")
	close(release)
	queued.wait().prints("second\n")

	a.model.Script(modeltest.Forever(execCall("true")))
	run := a.agent.ssh("run --json loop")
	run.fails(75, "550 tokens today", "00:00 UTC")
	if _, last := runEvents(t, run.stdout); last.Error.Code != "quota" {
		t.Errorf("the last event is %+v", last)
	}
	a.agent.ssh("box rm").ok()
	a.kill()
	a.start()
	a.agent.ssh("run again").fails(75, "550 tokens today")
	wantBoxes(a.agent, "")

	type row struct {
		Owner, Model string
		Input        int64 `json:"input_tokens"`
		Output       int64 `json:"output_tokens"`
		Cost         float64
		BoxSeconds   float64 `json:"box_seconds"`
	}
	usage := func(c *client, flags string) (rows []string) {
		for _, r := range decodeJSON[[]row](t, c.ssh("usage --json "+flags).ok()) {
			rows = append(rows, fmt.Sprint(r.Owner, "/", r.Model, " ", r.Input, r.Output, math.Round(r.Cost*10)/10, r.BoxSeconds > 0))
		}
		return rows
	}
	boss := a.as(admin, "agent")
	for _, c := range []struct {
		who         *client
		flags, want string
	}{
		{a.agent, "", "[alice/ 500 50 1 true]"},
		{boss, "", "[]"},
		{boss, "--owner bob --by owner,model", "[bob/ 0 0 0 true bob/default 100 10 0.2 false]"},
		{boss, "--all --since 7d --by model", "[/ 0 0 0 true /default 600 60 1.2 false]"},
	} {
		if got := fmt.Sprint(usage(c.who, c.flags)); got != c.want {
			t.Errorf("usage %s gives %s; want %s", c.flags, got, c.want)
		}
	}
	wantPhrases(t, boss.ssh("usage --all").ok(), "BOX TIME", "alice  500", "1.0000")
	a.agent.ssh("usage --by thread").fails(2, "owner,model")
}
