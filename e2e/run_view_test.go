package e2e

import (
	"regexp"
	"strings"
	"testing"

	"devgate/internal/testing/modeltest"
)

func TestRunOnATerminal(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	a.box.ssh("mkfifo gate").ok()

	t.Run("screen", func(t *testing.T) {
		const answer = "The gate is open, and this sentence is long enough to need a second row."
		wait := execCall(`read -r _ <gate; printf 'out\033c\n'; exit 3 # ` + strings.Repeat("long ", 20))
		wait.Text = "First the gate."
		release := make(chan struct{})
		a.model.Script(wait, modeltest.Hang(answer, release))
		p := openPane(a.agent, 80, 24, "echo earlier; ssh -t box run open; echo status $?")
		before := p.modes()
		p.shows("$ read -r _ <gate")

		p.tmux("resize-window", "-x", "50")
		await(t, "a live row that fits", p.text, regexp.MustCompile(`\n. \$ read.*…  [\d.]+s\n`).MatchString)
		a.box.ssh("echo >gate").ok()
		p.shows("enough to need a second row.") // while the model still streams
		close(release)
		p.shows("status 0")

		got := regexp.MustCompile(`\d+\.\ds`).ReplaceAllString(p.tmux("capture-pane", "-p", "-J", "-S", "-"), "Ts")
		want := regexp.MustCompile(`^earlier
devgate: run \w+ on thread default

First the gate.

✗ \$ read -r _ <gate; .*  exit 3 · Ts
    .*exit 3 # long.*
(    .*long.*\n)+  │ out\x{fffd}c

Completed after Ts, 200 tokens in \(0 cached\), 20 out

` + answer + `
status 0\s*$`)
		if !want.MatchString(got) {
			t.Errorf("the screen is:\n%s", got)
		}
		if after := p.modes(); after != before {
			t.Errorf("the modes were %s and are %s", before, after)
		}
	})

	t.Run("styles", func(t *testing.T) {
		for _, c := range []struct {
			env            string
			colour, redraw bool
		}{{"NO_COLOR=", true, true}, {"NO_COLOR=1", false, true}, {"TERM=dumb", false, false}} {
			a.model.Script(execCall("true"), modeltest.Text("the answer"))
			run := a.agent.run("", "env", c.env, "ssh", "-tt", "-o", "SendEnv=NO_COLOR", host, "run x")
			run.prints("the answer\r\n")
			colour, redraw := regexp.MustCompile("\x1b\\[[0-9;]*m").MatchString(run.stderr), strings.Contains(run.stderr, "\x1b")
			if colour != c.colour || redraw != c.redraw || !strings.Contains(run.stderr, "$ true") {
				t.Errorf("with %s: %v", c.env, run)
			}
		}
	})
}

func TestNothingInALogIsAWorkflowCommand(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	const hostile = "::error::one\n  ::add-mask::two\nand ##[error]three"
	noisy := execCall("echo '" + hostile + "'")
	noisy.Text = hostile
	for _, flags := range []string{"", "--json"} {
		a.model.Script(noisy, modeltest.Text(hostile))
		run := a.agent.ssh("run " + flags + " x")
		wantPhrases(t, run.ok(), "::add-mask::two")
		wantPhrases(t, run.stderr, "agent: ::error::one\n", "  | ::error::one\n")
		if command := regexp.MustCompile(`(?m)^\s*::.*|##\[.*`).FindString(run.stdout + run.stderr); command != "" {
			t.Errorf("%q in %v", command, run)
		}
		if flags == "--json" {
			if _, last := runEvents(t, run.stdout); last.Output != hostile {
				t.Errorf("--json changed the answer to %q", last.Output)
			}
		}
	}
}
