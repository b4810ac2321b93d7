package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"devgate/internal/box/screen"
	"devgate/internal/link/wire"
)

type listedTerminal struct {
	Name, State, Command, Foreground, Text string
	ExitCode                               *int `json:"exit_code"`
	Columns, Rows                          int
}

func terminalText(agent *client, name string) func() string {
	return func() string { return agent.look("term read " + name).ok() }
}

func readTerminal(agent *client, name string) (terminal listedTerminal) {
	agent.t.Helper()
	must(agent.t, json.Unmarshal([]byte(agent.look("term read --json "+name).ok()), &terminal))
	return terminal
}

func awaitForeground(agent *client, name, want string) {
	agent.t.Helper()
	await(agent.t, "the foreground job "+want, func() string { return readTerminal(agent, name).Foreground },
		func(got string) bool { return got == want })
}

// awaitProcesses waits until count processes have this command line.
func awaitProcesses(box *client, line, count string) {
	box.t.Helper()
	await(box.t, count+" of "+line, func() string { return box.look("pgrep -cfx '" + line + "'").stdout },
		func(got string) bool { return got == count+"\n" })
}

func TestTerminalCanBeDrivenWithoutAttaching(t *testing.T) {
	t.Parallel()
	forEachTarget(t, func(t *testing.T, on target) {
		g := startGateway(t, on)
		agent, box := g.as(alice, "agent"), g.as(alice, "default")
		agent.ssh("term start --env WORD=it sh").prints("")
		agent.ssh("term start sh true").fails(1, "is running", "term kill sh")
		agent.ssh(`term send --raw sh printf '\033[31m%s\033[m\a\n' "$WORD's`).ok()
		agent.ssh(`term send sh --  $TERM"`).ok()
		awaitText(t, terminalText(agent, "sh"), "\nit's xterm-256color\n")
		awaitForeground(agent, "sh", "")
		agent.ssh("term send sh (setsid env -i sleep 7001 &); sleep 7001").ok()
		awaitForeground(agent, "sh", "sleep 7001")

		g.kill()
		g.start()
		awaitForeground(agent, "sh", "sleep 7001")
		g.as(bob, "agent").ssh("term read sh").fails(1)
		awaitProcesses(box, "sleep 7001", "2")
		agent.ssh("term kill sh").prints("")
		box.ssh("pgrep -fx 'sleep 7001'").fails(1)
		agent.ssh("term ls --json").prints("[]\n")
	})
}

func TestEndedTerminalIsKeptUntilItsNameIsReused(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	agent.ssh("term start build seq 50000; exit 7").ok()
	awaitText(t, func() string { return agent.ssh("term ls").ok() }, "exited (7)")
	ended := readTerminal(agent, "build")
	if lines := strings.Count(ended.Text, "\n"); ended.State != "exited" || *ended.ExitCode != 7 || lines != 2000+23 {
		t.Errorf("got %d lines, the state %s and the status %d", lines, ended.State, *ended.ExitCode)
	}
	last := agent.ssh("term read --lines 2 build")
	last.prints("49999\n50000\n")
	last.fails(0, "status 7")
	agent.ssh("term send build x").fails(1, "has ended")
	shown := agent.run("", "ssh", "-tt", host, "term attach build")
	shown.fails(0, "status 7", "attaching again")
	wantPhrases(t, shown.stdout, "49999\r\n50000")
	agent.ssh("term start build echo anew").ok()
	await(t, "the new output", terminalText(agent, "build"), func(text string) bool { return text == "anew\n" })
}

func TestOnlyStartAndAttachMakeOrStartABox(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	check := func() {
		t.Helper()
		before := agent.ssh("box ls --json").ok()
		agent.ssh("term ls --json").prints("[]\n")
		for _, line := range []string{"term read t", "term send t x", "term kill t"} {
			agent.ssh(line).fails(1)
		}
		wantPhrases(t, agent.ssh("term read --json t").stdout, `"code":"not_found"`)
		agent.ssh("term attach t").fails(2, "ssh -t")
		agent.ssh("term start ../t").fails(2, "1 to 64 letters")
		agent.ssh("term start").fails(2, "missing")
		agent.ssh("box ls --json").prints(before)
	}
	check()
	agent.ssh("term start t").ok()
	agent.ssh("box stop").ok()
	check()
}

func TestAgentsTerminalCanBeReadAndTypedInto(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	a.startSession("read name; echo hello $name", true)
	wantPhrases(t, a.agent.ssh("term ls").ok(), "agent-1", "read name")
	a.agent.ssh("term send agent-1 Ada").ok()
	awaitText(t, terminalText(a.agent, "agent-1"), "hello Ada")
}

// attachRaw attaches with Go's client, which reads only when the test does.
func attachRaw(agent *client, name string, columns, rows int) io.Reader {
	agent.t.Helper()
	conn, err := agent.dial()
	must(agent.t, err)
	agent.t.Cleanup(func() { conn.Close() })
	session, err := conn.NewSession()
	must(agent.t, err)
	out, err := session.StdoutPipe()
	must(agent.t, err)
	must(agent.t, session.RequestPty("xterm", rows, columns, ssh.TerminalModes{}))
	must(agent.t, session.Start("term attach "+name))
	awaitText(agent.t, func() string { return agent.ssh("term ls --json").ok() }, `"clients":1`)
	return out
}

func TestStalledClientBlocksNothingAndCatchesUp(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	const flood = 32 << 20
	agent.ssh(`term start t read x; head -c 24M /dev/zero | base64; printf '\033]0;'; head -c 2M /dev/zero | base64; printf '\a'; seq 30`).ok()
	out := attachRaw(agent, "t", 80, 24)
	agent.ssh("term send t").ok()
	awaitText(t, func() string { return agent.ssh("term ls").ok() }, "exited (0)")

	received, err := io.ReadAll(out)
	must(t, err)
	if len(received) > flood/2 {
		t.Errorf("%d bytes were kept for the stalled client", len(received))
	}
	client := screen.New(screen.Size{Columns: 80, Rows: 24})
	client.Write(bytes.TrimSuffix(received, []byte(wire.LeaveScreen)))
	if got, want := client.Text(), agent.ssh("term read --lines 100 t").ok(); !strings.HasSuffix(got, want) || !strings.HasSuffix(want, "\n30\n") {
		t.Errorf("the client ends with %q, want %q", got[max(len(got)-len(want), 0):], want)
	}
}

func TestHugeWindowIsCutToTheLimit(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	attachRaw(agent, "t", 65535, 65535)
	agent.ssh("term send t stty size").ok()
	awaitText(t, terminalText(agent, "t"), "300 1000")
}
