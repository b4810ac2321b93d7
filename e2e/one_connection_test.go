package e2e

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
)

// The tests here are of what a program needs to drive many boxes over one connection.

func TestSFTPAndForwardsCanNameTheirThread(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onDocker)
	writeFile(t, g.path("authorized_keys"), g.authorizedKeys()+`owner="alice",threads="ci-*",permitopen="localhost:81",no-pty `+g.publicKey(stranger))
	agent, narrow := g.as(alice, "agent"), g.as(stranger, "agent")
	g.as(alice, "api").ssh("touch of-api; socat TCP-LISTEN:81,fork,reuseaddr 'SYSTEM:echo api' >/dev/null 2>&1 & " +
		"socat -u TCP:localhost:81,retry=600,interval=0.1 -").prints("api\n")
	list := func(c *client, thread string) result {
		return c.run("ls\n", "sftp", "-b", "-", "-o", "SetEnv=DEVGATE_SFTP_THREAD="+thread, host)
	}
	refuses := func(c *client, to, why string) {
		t.Helper()
		connection, err := c.dial()
		must(t, err)
		defer connection.Close()
		if _, err := connection.Dial("tcp", to); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("a forward to %s gave %v, not %q", to, err, why)
		}
	}

	wantPhrases(t, list(agent, "api").ok(), "of-api")
	list(agent, "none").fails(255, "has no box")
	list(agent, "").fails(255, "DEVGATE_SFTP_THREAD")
	list(narrow, "api").fails(255, "ci-*")
	wantPhrases(t, list(g.as(alice, "api"), "none").ok(), "of-api") // a thread's own login stays in its box

	connection, err := agent.dial()
	must(t, err)
	defer connection.Close()
	far, err := connection.Dial("tcp", "box+api:81")
	must(t, err)
	if said, _ := io.ReadAll(far); string(said) != "api\n" {
		t.Errorf("the forward gave %q", said)
	}
	refuses(agent, "box+none:81", "has no box")
	refuses(agent, "box+a/b:81", "thread")
	refuses(narrow, "box+api:81", "ci-*")
	refuses(narrow, "box+ci-1:82", "permitopen")
	narrow.ssh("exec --thread ci-1 --tty true").fails(125, "terminal")
	agent.ssh("exec --existing --events true").fails(125, "has no box")
	if threads := g.query("SELECT thread FROM boxes"); len(threads) != 1 {
		t.Errorf("the boxes are %q", threads)
	}
	wantPhrases(t, agent.ssh("audit --json --thread api --event forward,refusal").ok(), `"address":"localhost:81"`, `"action":"local-forward"`)

	writeFile(t, g.path("authorized_keys"), g.authorizedKeys()+`owner="alice",no-port-forwarding `+g.publicKey(stranger))
	refuses(narrow, "box+api:81", "this kind of forwarding")
}

func TestExecStreamsEventsAndGivesATerminal(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal)
	agent := g.as(alice, "agent")
	streams, last := map[string]string{}, ""
	r := agent.ssh(`exec --events head -c 2000000 /dev/zero; printf '\377' >&2; exit 3`)
	for line := range strings.Lines(r.stdout) {
		var event struct {
			Type   string
			Base64 []byte
		}
		must(t, json.Unmarshal([]byte(line), &event))
		streams[event.Type] += string(event.Base64)
		last = line
	}
	if r.status != 3 || streams["stdout"] != strings.Repeat("\x00", 2000000) || streams["stderr"] != "\xff" ||
		last != `{"type":"exit","exit_code":3,"truncated":false,"timed_out":false}`+"\n" {
		t.Errorf("got status %d, %d and %d bytes, and last %.200q", r.status, len(streams["stdout"]), len(streams["stderr"]), last)
	}
	wantPhrases(t, agent.ssh("exec --events --timeout soon true").stdout, `"code":"usage"`)

	agent.ssh("exec --tty stty size >&2").prints("24 80\r\n")
	agent.run("typed\r", "ssh", "-tt", host, "exec --tty --stdin read line; echo got $line").prints("typed\r\ngot typed\r\n")

	rig := agentRig{gateway: g, agent: agent}
	held := rig.startRun("exec --events sleep 7004")
	awaitProcesses(g.as(alice, "default"), "sleep 7004", "1")
	g.stop()
	wantPhrases(t, held.wait().stdout, `"code":"shutdown"`)
}
