package e2e

import (
	"io"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"devgate/internal/testing/modeltest"
)

func TestApprovalsOnATerminal(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat", `agents: {default: {approve: [exec_command], subagents: [scout]}, scout: {}}`)
	asks := func(p *pane, phrase string) {
		t.Helper()
		await(t, "a question about "+phrase, p.text, func(text string) bool {
			return strings.Contains(text[strings.LastIndex(text, "Approval needed")+1:], phrase) && strings.Contains(text, chatAsks)
		})
	}

	t.Run("run", func(t *testing.T) {
		release := make(chan struct{})
		hidden := execCall("touch denied # \u202e\u200b" + strings.Repeat(" pad", 300) + "\necho the-tail")
		hidden.Text, hidden.Hold = "Soon.", release
		a.model.Script(hidden, execCall("touch other"), execCall("touch always"), execCall("touch unasked"), modeltest.Text("all done"))
		p := openPane(a.agent, 80, 24, "ssh -t box run work; echo status $?")
		p.shows("Soon.")
		p.send("y")
		p.paste("y\n")
		close(release)
		asks(p, "echo the-tail")
		wantPhrases(t, p.transcript(), "touch denied # <U+202E><U+200B> pad")
		p.send("yes please")
		p.shows("answer y for yes")
		p.send("n use another name")
		asks(p, "touch other")
		wantPhrases(t, a.lastRequest().Last().Text, "has denied", "use another name")
		a.agent.ssh("runs approve last").ok()
		asks(p, "touch always")
		p.send("a")
		p.shows("all done\nstatus 0")
		a.box.ssh("ls; rm *").prints("always\nother\nunasked\n")
	})

	t.Run("a script with -tt gets status 4, and a chat picks its run up", func(t *testing.T) {
		sub := execCall("echo found >report")
		sub.Text = "I will look."
		a.model.Script(modeltest.Call("task", toolArgs{"agent": "scout", "description": "look"}), sub, modeltest.Text("Found."),
			execCall("touch never"))
		a.agent.run("y\r", "ssh", "-tt", host, "run delegate").fails(4, "Paused for an approval", "runs approve")
		first := openChat(a.agent)
		asks(first, "echo found")
		first.press("C-d")
		first.shows("still waits for an approval")

		p := openChat(a.agent)
		asks(p, "echo found")
		p.paste("y")
		p.send("")
		p.shows("answer y for yes")
		a.box.ssh("ls").prints("")
		p.send("y")
		asks(p, "touch never")
		wantPhrases(t, p.transcript(), "  ┆ scout\n  ┆ I will look.\n", "  ┆ ✓ $ echo found >report", "  ┆ Found.\n")
		p.press("C-c")
		p.rests("Cancelled after")
		a.box.ssh("ls; rm *").prints("report\n")
	})

	// The client is a terminal behind a slow link: what it typed early arrives after the question has left.
	t.Run("keys that were on their way", func(t *testing.T) {
		const probe, reply = "\x1b[5n", "\x1b[0n"
		a.model.Script(execCall("touch early"), modeltest.Text("done"))
		link, err := a.agent.dial()
		must(t, err)
		defer link.Close()
		session, err := link.NewSession()
		must(t, err)
		var screen liveOutput
		session.Stdout, session.Stderr = &screen, &screen
		keys, err := session.StdinPipe()
		must(t, err)
		must(t, session.RequestPty("xterm", 24, 80, ssh.TerminalModes{}))
		must(t, session.Start("run work"))
		awaitText(t, screen.String, probe)
		_, _ = io.WriteString(keys, reply)
		// The totals' clock shows that far more time has passed than a pause in typing.
		await(t, "two seconds of waiting", screen.String, func(text string) bool {
			return strings.Contains(text, "Waiting for approval  \x1b[2m2s") || strings.Contains(text, chatAsks)
		})
		_, _ = io.WriteString(keys, "y\r"+reply)
		awaitText(t, screen.String, chatAsks)
		_, _ = io.WriteString(keys, "n\r")
		must(t, session.Wait())
		a.box.ssh("ls").prints("")
	})
}
