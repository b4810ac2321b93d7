package e2e

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

// A pane is a terminal in a tmux of its own. tmux is the judge of what a client shows.
type pane struct {
	client *client
	socket string
}

// openPane runs a shell script in a new pane, in which `ssh box` is the client. The pane outlasts the script.
func openPane(c *client, columns, rows int, script string) *pane {
	c.t.Helper()
	testrig.Need(c.t, "tmux")
	p := &pane{client: c, socket: filepath.Join(testrig.TempDir(c.t), "tmux")}
	config := p.socket + ".conf"
	writeFile(c.t, config, "set -g status off\nset -g history-limit 10000\n")
	p.tmux("-f", config, "new-session", "-d", "-x", strconv.Itoa(columns), "-y", strconv.Itoa(rows), "sh", "-c", script+"; exec sleep 600")
	c.t.Cleanup(func() { p.tmux("kill-server") })
	return p
}

func attachPane(c *client, columns, rows int, name string) *pane {
	c.t.Helper()
	return openPane(c, columns, rows, "echo earlier; ssh -t box term attach "+name+"; echo status $?")
}

func (p *pane) tmux(args ...string) string {
	p.client.t.Helper()
	return p.client.run("", "tmux", append([]string{"-u", "-S", p.socket}, args...)...).ok()
}

func (p *pane) press(keys ...string) { p.tmux(append([]string{"send-keys"}, keys...)...) }

func (p *pane) text() string { return p.tmux("capture-pane", "-p") }

func (p *pane) modes() string {
	return p.tmux("display", "-p", "alternate=#{alternate_on} cursor=#{cursor_flag} keys=#{keypad_cursor_flag} keypad=#{keypad_flag} "+
		"insert=#{insert_flag} wrap=#{wrap_flag} mouse=#{mouse_standard_flag}#{mouse_button_flag}#{mouse_all_flag}#{mouse_sgr_flag} "+
		"region=#{scroll_region_upper}-#{scroll_region_lower}")
}

// state is all that tmux tells of the page that shows.
func (p *pane) state() string {
	return p.tmux("capture-pane", "-p", "-e") + p.modes() + p.tmux("display", "-p", "at #{cursor_x},#{cursor_y}")
}

// await waits until look's result suits done, and shows the last result if none does.
func await(t testing.TB, what string, look func() string, done func(string) bool) {
	t.Helper()
	last, suits := "", false
	defer func() {
		if !suits {
			t.Logf("last seen:\n%s", last)
		}
	}()
	testrig.Eventually(t, what, func() bool {
		last = look()
		suits = done(last)
		return suits
	})
}

func awaitText(t testing.TB, look func() string, phrase string) {
	t.Helper()
	await(t, strconv.Quote(phrase), look, func(text string) bool { return strings.Contains(text, phrase) })
}

func (p *pane) shows(phrase string) {
	p.client.t.Helper()
	awaitText(p.client.t, p.text, phrase)
}

// Each scene is written in three parts: before the client attaches, and twice while it watches.
var scenes = map[string][3]string{
	"colors": {
		"\x1b[1;31mred\x1b[m \x1b[4;38;5;200mpink\x1b[m \x1b[3;48;2;1;2;3mdark\x1b[m \x1b[7;95mbright\x1b[m\r\n\x1b[32;44m",
		"still green", "\x1b[m\r\nplain",
	},
	"wide": {"世界 e\u0301 🙂\r\n" + strings.Repeat("x", 39) + "世界\r\n" + strings.Repeat("界", 20), "wraps", "\x1b[1;3H\x1b[2P"},
	"alternate": {
		"\x1b[33mbehind\x1b[m\r\n$ \x1b[?1049h\x1b[?1h\x1b=\x1b[?1002h\x1b[?1006h\x1b[?25l\x1b[Hfront\x1b[5;7H",
		"more", "\x1b[?1049l\x1b[?1l\x1b[?25hback",
	},
	"region": {"head\x1b[10;1Hfoot\x1b[2;5r\x1b[2;1H1\r\n2\r\n3\r\n4", "\r\n5\r\n6", "\x1b[2;1H\x1bM0\x1b[3;1H\x1b[L"},
	"saved":  {"abc\x1b[35m\x1b7\x1b[m\x1b[3;1Hdef\r\x1b[4h\x1b[?7l", "X", "\x1b8Y"},
	"long":   {strings.Repeat("\x1b[36mline\x1b[m "+strings.Repeat("ab", 25)+"\r\n", 30) + "$ ", "ls", "\r\nend"},
}

func TestAttachedClientShowsWhatADirectOneWould(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal)
	for name, parts := range scenes {
		t.Run(name, func(t *testing.T) {
			agent, box := newClient(t, g.as(alice, "agent").endpoint), g.as(alice, "default")
			for i, part := range parts {
				file := fmt.Sprint(name, i)
				writeFile(t, filepath.Join(agent.dir, file), part)
				box.run(part, "ssh", host, "cat >"+file).ok()
			}
			script := fmt.Sprintf("stty -echo -opost; cat %s0; touch %[1]s; read x; cat %[1]s1; read x; cat %[1]s2; read x", name)
			direct := openPane(agent, 40, 10, script)
			writeFile(t, filepath.Join(agent.dir, "start"), "term start "+name+" "+script)
			openPane(agent, 40, 10, `ssh -t box "$(cat start)"; echo started`).shows("started")
			box.ssh("until test -e " + name + "; do sleep 0.05; done").ok()

			attached := attachPane(agent, 40, 10, name)
			awaitText(t, func() string { return agent.ssh("term read --json " + name).ok() }, `"clients":1`)
			previous := ""
			for i := range parts {
				if i > 0 {
					direct.press("Enter")
					attached.press("Enter")
				}
				await(t, "the same screen", func() string { return direct.state() + "\x00" + attached.state() }, func(both string) bool {
					want, got, _ := strings.Cut(both, "\x00")
					return got == want && want != previous
				})
				previous = direct.state()
			}
			all := []string{"capture-pane", "-p", "-e", "-S", "-"}
			if got, want := attached.tmux(all...), "earlier\n"+direct.tmux(all...); got != want {
				t.Errorf("with its scrollback the client has\n%s\nwant\n%s", got, want)
			}
		})
	}
}

func TestDetachRestoresTheClientsTerminal(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	agent.ssh(`term start t stty raw -echo; printf 'main\r\n\033[?1049h\033[?1h\033=\033[?1003h\033[?1006h\033[?2004h\033[?25l\033[2;5r\033[41mready '; cat -v`).ok()
	awaitText(t, terminalText(agent, "t"), "ready")
	p := attachPane(agent, 60, 10, "t")
	p.shows("ready")
	p.tmux("set-buffer", "pasted")
	p.tmux("paste-buffer", "-p")
	p.press("Up", `C-\`, `C-\`, "d", `C-\`, "x")
	p.shows(`ready ^[[200~pasted^[[201~^[OA^\d^\x`)
	p.press(`C-\`, "d")
	p.shows("status 0")
	if got, want := p.modes(), openPane(agent, 60, 10, "true").modes(); got != want {
		t.Errorf("the client is left with %s, want %s", got, want)
	}
	if got := p.state(); !strings.HasPrefix(got, "main\n") || !strings.Contains(got, "detached") || strings.Contains(got, "\x1b") {
		t.Errorf("want the main page and a notice, without colors; got %q", got)
	}
	awaitText(t, func() string { return agent.ssh("term ls --json").ok() }, `"clients":0`)
}

func TestEditorOutlivesItsClientsAndTheGateway(t *testing.T) {
	t.Parallel()
	forEachTarget(t, func(t *testing.T, on target) {
		g := startGateway(t, on)
		agent := g.as(alice, "agent")
		first := attachPane(agent, 80, 24, "work")
		awaitText(t, func() string { return agent.ssh("term ls").ok() }, "work")
		first.press("echo before $((6*7)); vi -N -u NONE notes", "Enter")
		first.shows("~\n~\n")
		first.press("ifirst line", "Enter", "second")
		first.shows("first line\nsecond\n~")

		g.kill()
		first.shows("status 255")
		g.start()
		small := attachPane(agent, 50, 12, "work")
		small.shows("first line\nsecond\n~")
		large := attachPane(agent, 100, 30, "work")
		large.shows("second\n" + strings.Repeat("~\n", 27))
		large.press(" line")
		small.shows("first line\nsecond line\n~")
		small.press("Escape", ":wq", "Enter")
		small.shows("before 42")
		small.press("stty size", "Enter")
		large.shows("12 50")
		small.tmux("resize-window", "-x", "70", "-y", "20")
		awaitText(t, func() string { return agent.ssh("term ls --json").ok() }, `"columns":70,"rows":20`)
		g.as(alice, "default").ssh("cat notes").prints("first line\nsecond line\n")

		large.press("exit 3", "Enter")
		for _, p := range []*pane{small, large} {
			p.shows("has ended with status 3\nstatus 0")
		}
		again := attachPane(agent, 80, 24, "work")
		awaitText(t, func() string { return agent.ssh("term ls").ok() }, "running")
		again.press("echo new $((6*7))", "Enter")
		again.shows("new 42")
	})
}

func TestQueryGetsOneAnswerWhoeverIsAttached(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	// A client's answer would come before the key that it types after seeing "asked".
	agent.ssh(`term start q stty -icanon -echo; n=0; while read x; do n=$((n+1)); printf '\033[H\033[2J\033[6n\033[casked %s\n' $n; head -n1 | cat -v; done`).ok()
	const answers = "\n^[[1;1R^[[?62;22c.\n"
	agent.ssh("term send q").ok()
	awaitText(t, terminalText(agent, "q"), "asked 1")
	agent.ssh("term send q .").ok()
	awaitText(t, terminalText(agent, "q"), "asked 1"+answers)

	panes := []*pane{attachPane(agent, 80, 24, "q"), attachPane(agent, 80, 24, "q")}
	for _, p := range panes {
		p.shows("asked 1")
	}
	for i, p := range panes {
		p.press("Enter")
		p.shows(fmt.Sprint("asked ", i+2))
		p.press(".", "Enter")
		p.shows(fmt.Sprint("asked ", i+2, answers))
	}
}
