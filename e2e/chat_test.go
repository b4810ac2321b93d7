package e2e

import (
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"devgate/agent/model"
	"devgate/internal/testing/modeltest"
)

const (
	chatIsIdle = "Enter sends"
	chatAsks   = "Allow? [y/n/a]"
)

func openChat(c *client) *pane {
	c.t.Helper()
	p := openPane(c, 80, 24, "echo earlier; ssh box; echo status $?; cat -v")
	p.shows("Chat on thread")
	return p
}

func (p *pane) send(line string) { p.press("-l", line+"\r") }

func (p *pane) paste(text string) { p.tmux("set-buffer", text, ";", "paste-buffer", "-p") }

var elapsed = regexp.MustCompile(`\d+\.\ds`)

// transcript is the screen and its scrollback, without times.
func (p *pane) transcript() string {
	return strings.TrimRight(elapsed.ReplaceAllString(p.tmux("capture-pane", "-p", "-J", "-S", "-"), "Ts"), " \n")
}

// rests waits until phrase shows, and the turn is over.
func (p *pane) rests(phrase string) {
	p.client.t.Helper()
	await(p.client.t, phrase+" and an idle prompt", p.transcript, func(text string) bool {
		return strings.Contains(text, phrase) && strings.Contains(text, chatIsIdle)
	})
}

func (a *agentRig) wantUserSaid(want ...string) {
	a.t.Helper()
	if got := a.lastRequest().Texts(model.RoleUser); !slices.Equal(got, want) {
		a.t.Errorf("the model was told %q, want %q", got, want)
	}
}

func TestChat(t *testing.T) {
	t.Parallel()
	gate := t.TempDir()
	hook := `grep -q 'one more' || exit 0; cd "$0"; touch held; until [ -e open ]; do sleep 0.05; done`
	a := startAgentRig(t, onLocal, "chat",
		fmt.Sprintf("agents: {screened: {hooks: {before_run: [{program: /bin/sh, args: [-c, %q, %q]}]}}}", hook, gate))
	long := "an earlier task" + strings.Repeat(" with words", 25) + " and an end"
	a.model.Script(modeltest.Text("noted"))
	a.agent.ssh("run " + long).prints("noted\n")
	p := openChat(a.agent)

	// History, and editing of several lines through a resize.
	p.press("Up")
	p.shows("and an end")
	p.press("Down", "界界 wrong", "C-w", "M-Enter", "two\\", "Enter")
	p.paste("three\nfour")
	p.press("Up", "Up", "Up", "C-a", "Right", "x")
	p.shows("› 界x界\n  two\n  three\n  four\n")
	if at := p.tmux("display", "-p", "#{cursor_x}"); at != "5\n" {
		t.Errorf("the cursor is at column %s", at)
	}
	write, release := modeltest.Call("write_file", toolArgs{"path": "note", "content": "kept\n"}), make(chan struct{})
	write.Text = "First a **file**.\x1b]0;title\a"
	const answer = "# Done\n\n- one `item` that is long enough to need a second row once the window is narrow\n\n```sh\ncat note\n```\n\nThe end"
	a.model.Script(write, modeltest.Hang(answer, release), modeltest.Text("Steered."))
	p.press("Enter")
	p.shows("The end") // while the model still streams
	a.wantUserSaid(long, "界x界 \ntwo\nthree\nfour")
	p.tmux("resize-window", "-x", "50", "-y", "20")
	p.send("and hurry")
	p.shows("gets your text after this step")
	close(release)
	p.rests("Completed")
	a.wantUserSaid(long, "界x界 \ntwo\nthree\nfour", "and hurry")
	want := regexp.MustCompile(`^earlier
Chat on thread default.*

› 界x界 ?
two
three
four

First a file.\x{fffd}]0;title\x{fffd}

✓ Write note.*
(    .*\n)*    \+kept

# Done

• one item that is long enough to need a second row once the window is narrow

  cat note

The end

› and hurry

Steered.

Completed after Ts, 300 tokens in \(0 cached\), 30 out

› ?
  Enter sends.*$`)
	if got := p.transcript(); !want.MatchString(got) {
		t.Errorf("the screen is:\n%s", got)
	}
	p.tmux("resize-window", "-x", "80", "-y", "24")
	p.shows("Ctrl-D leaves") // tmux can hold a resize back

	p.send("/diff")
	p.shows("+++ b/note\n@@ -0,0 +1,1 @@\n+kept\n")
	p.send("/shell")
	await(t, "no prompt of the chat's", p.text, func(text string) bool { return !strings.Contains(text, chatIsIdle) && !strings.Contains(text, "steer") })
	p.send(`echo "$(cat note) $(stty size)"; printf '\033[?1003h'; exit`)
	p.rests("kept 24 80")
	p.send("/undo")
	p.rests("took back")
	a.box.ssh("ls").prints("")
	wantPhrases(t, a.agent.ssh("audit --event command").ok(), "kind=shell", "runs undo")

	// Ctrl-C ends the turn and its commands, and gives back what the model was not told.
	a.model.Script(execCall("echo $$ >pid; "+gated("slow")), modeltest.Text("Afresh."))
	p.send("wait")
	a.awaitFile("slow.starts")
	p.send("too late")
	p.shows("gets your text after this step")
	p.press("C-c")
	p.rests("Cancelled after")
	p.shows("› too late\n  " + chatIsIdle)
	a.box.ssh("! kill -0 $(cat pid)").ok()
	p.press("C-u")
	p.send("/nothing")
	p.shows("there is no command /nothing")
	p.send("/new")
	p.send("/etc/hosts is what?")
	p.rests("Afresh.")
	a.wantUserSaid("/etc/hosts is what?")

	// At the top of the screen, redrawing adds nothing to the scrollback.
	p.press("C-l", "o")
	p.shows("› o\n")
	p.press("k")
	p.shows("› ok\n")
	if got := p.transcript(); strings.Count(got, chatIsIdle) != 1 {
		t.Errorf("the prompt is left behind in:\n%s", got)
	}
	p.press("C-c")

	p.press("C-d")
	p.shows("status 0")
	p.paste("plain")
	p.shows("status 0\nplain")
	if got, want := p.modes(), openPane(a.agent, 80, 24, "true").modes(); got != want {
		t.Errorf("the client is left with %s, want %s", got, want)
	}

	t.Run("a run that is going is picked up, and left going", func(*testing.T) {
		a.model.Script(execCall(gated("far")), modeltest.Text("Far done."))
		id := a.detach("work from afar")
		a.awaitFile("far.starts")
		first := openChat(a.agent)
		first.shows("› work from afar")
		first.press("C-d")
		first.shows("run " + id + " goes on")
		second := openChat(a.agent)
		second.shows("far.starts")
		a.box.ssh("touch far.go").ok()
		second.rests("Far done.")
	})

	// The hook holds the text until the run that it was meant for has ended.
	t.Run("text that is too late to steer is the next task", func(t *testing.T) {
		release := make(chan struct{})
		a.model.Script(modeltest.Hang("Nearly.", release), modeltest.Text("Heard."))
		p := openPane(a.agent, 80, 24, "ssh -t box chat --agent screened --conversation other")
		p.shows(chatIsIdle)
		p.send("first")
		p.shows("Nearly.")
		p.send("one more thing")
		await(t, "the hook", func() string { return a.agent.run("", "ls", gate).ok() }, func(names string) bool { return names != "" })
		first := a.showRun("last").ID
		close(release)
		a.agent.ssh("runs attach " + first).prints("Nearly.\n")
		writeFile(t, filepath.Join(gate, "open"), "")
		p.rests("Heard.")
		a.wantUserSaid("first", "one more thing")
	})

	t.Run("a dumb terminal gets plain lines", func(t *testing.T) {
		a.model.Script(execCall(`printf 'a\033[31mb\033c'`), modeltest.Text("**Plain.**"))
		r := &liveRun{t: t, cmd: a.agent.command("env", "TERM=dumb", "ssh", "-tt", host)}
		r.cmd.Stdout = &r.stdout
		keys, err := r.cmd.StdinPipe()
		must(t, err)
		must(t, r.cmd.Start())
		_, _ = io.WriteString(keys, "go\r")
		awaitText(t, r.stdout.String, "Completed")
		_, _ = io.WriteString(keys, "\x04")
		out := r.wait().ok()
		if wantPhrases(t, out, "user: go\r\n", "> $ printf", "agent: **Plain.**\r\n"); strings.Contains(out, "\x1b") {
			t.Errorf("an escape in %q", out)
		}
	})

	t.Run("a key that is gone opens no shell", func(t *testing.T) {
		listed := readFile(t, a.path("authorized_keys"))
		a.listKeys(map[string]string{"passing": `owner="alice"`, "scripts": `owner="alice",no-pty`})
		a.as("scripts", "agent").ssh("chat").fails(1, "may not use a terminal")
		gone := openChat(a.as("passing", "agent"))
		writeFile(t, a.path("authorized_keys"), listed)
		gone.send("/shell")
		gone.shows("your key")
		if got := strings.Count(a.agent.ssh("audit --event command.started").ok(), "kind=shell"); got != 1 {
			t.Errorf("%d shells were started", got)
		}
	})
}

func TestChatWithoutAModelSaysWhatToSet(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	agent.run("", "ssh", "-tt", host).fails(1, "OPENAI_API_KEY", "ssh default@GATEWAY")
}
