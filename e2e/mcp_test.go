package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

// An mcpPeer writes the protocol itself, so that it can write it wrongly.
type mcpPeer struct {
	t   testing.TB
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func startMCPPeer(c *client) *mcpPeer {
	c.t.Helper()
	p := &mcpPeer{t: c.t, cmd: c.command("ssh", "-s", host, "mcp")}
	var err error
	p.in, err = p.cmd.StdinPipe()
	must(p.t, err)
	out, err := p.cmd.StdoutPipe()
	must(p.t, err)
	p.out = bufio.NewReader(out)
	must(p.t, p.cmd.Start())
	p.send(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`)
	p.want(`"protocolVersion":"2025-06-18"`)
	p.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return p
}

func (p *mcpPeer) send(line string) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.in, line)
	must(p.t, err)
}

func (p *mcpPeer) call(id int, tool string, arguments toolArgs) {
	p.t.Helper()
	line, err := json.Marshal(toolArgs{"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": toolArgs{"name": tool, "arguments": arguments}})
	must(p.t, err)
	p.send(string(line))
}

// want checks the next line.
func (p *mcpPeer) want(phrases ...string) {
	p.t.Helper()
	line, err := p.out.ReadString('\n')
	must(p.t, err)
	wantPhrases(p.t, line, phrases...)
}

func mcpFixture(t testing.TB, name string) string {
	t.Helper()
	path, err := filepath.Abs("testdata/clients/" + name)
	must(t, err)
	return path
}

func TestTheOfficialMCPClientWorksInABox(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "python3")
	sdks := cachedClient(t, "agent-sdks")
	g := startGateway(t, onDocker) // with no model
	g.as(alice, "agent+work").run("", "env", "PYTHONPATH="+sdks, "python3", mcpFixture(t, "use_mcp.py"), "ssh", "-s", host, "mcp").prints(
		`read: glob grep ls read_file view_image
write: apply_patch edit_file exec_command write_file write_stdin
before: (True, '')
grep: (False, 'app/sum.sh:2:echo $(($1 - $2))')
after: (False, '5')
read_file: True
found: [True, True]
typed: (False, 'hi\ngot hi')
at once: [(False, 'met'), (False, '')]
image: image/gif True
`)
	g.as(alice, "work").ssh("cat app/sum.sh").prints("# adds two numbers\necho $(($1 + $2))\n")
	wantPhrases(t, g.as(alice, "agent").ssh("audit --json").ok(), `"event":"tool"`, `"name":"apply_patch"`, `"thread":"work"`)
}

func TestTheMCPSubsystemSurvivesItsClientAndEndsItsCommands(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onDocker, "chat")
	p := startMCPPeer(a.agent)
	p.send(`{"jsonrpc":"2.0","id":1,"method":"tools/list"}`)
	p.want(`"exec_command"`)
	wantBoxes(a.agent, "")

	for line, phrases := range map[string][]string{
		`{"jsonrpc":`:              {`"id":null`, "-32700"},
		`[]`:                       {`"id":null`, "-32600"},
		`{"id":2,"method":"ping"}`: {`"id":2`, "-32600"},
		`{"jsonrpc":"2.0","id":3,"method":"nothing"}`:                                       {`"id":3`, "-32601"},
		`{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{"name":"update_plan"}}`:    {`"id":4`, "-32602"},
		`{"jsonrpc":"2.0","id":5,"method":"ping","x":"` + strings.Repeat("x", 8<<20) + `"}`: {`"id":5`, "-32600", "8MiB"},
	} {
		p.send(line)
		p.want(phrases...)
	}
	p.call(6, "read_file", nil)
	p.want(`"isError":true`, `path\" is missing`)

	waiting := toolArgs{"cmd": sleepingTree, "yield_time_ms": 600000}
	p.call(7, "exec_command", waiting)
	a.awaitSleepers(3)
	p.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}}`)
	a.awaitSleepers(0)

	leaveRunning := func(p *mcpPeer) {
		p.call(8, "exec_command", toolArgs{"cmd": sleepingTree, "yield_time_ms": 1})
		p.want(`"id":8`, "session ID")
		a.awaitSleepers(3)
	}
	leaveRunning(p)
	// The agent neither sees nor ends a client's session.
	wantPhrases(t, a.use("write_stdin", toolArgs{"session_id": 2, "chars": "\x03"}), "the open sessions are []")
	p.call(9, "write_stdin", toolArgs{"session_id": 2, "yield_time_ms": 1})
	p.want("running with session ID 2")

	for id := 100; id <= 132; id++ {
		p.call(id, "write_stdin", toolArgs{"session_id": 2, "yield_time_ms": 600000})
	}
	p.want(`"id":132`, "32 requests are open")
	for id := 100; id < 132; id++ {
		p.send(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, id))
	}
	a.awaitSleepers(3) // a wait that is cancelled ends nothing

	p.call(10, "exec_command", waiting)
	a.awaitSleepers(6)
	a.agent.ssh("box stop").ok()
	p.want(`"id":10`, "the next call starts it again")
	leaveRunning(p)
	p.call(11, "ls", nil)
	must(t, p.in.Close())
	p.want(`"id":11`, "starts")
	must(t, p.cmd.Wait())
	a.awaitSleepers(0)

	p = startMCPPeer(a.agent)
	p.call(1, "exec_command", waiting)
	a.awaitSleepers(3)
	must(t, p.cmd.Process.Kill())
	_ = p.cmd.Wait()
	a.awaitSleepers(0)

	p = startMCPPeer(a.agent)
	leaveRunning(p)
	a.kill()
	_ = p.cmd.Wait()
	a.start()
	a.awaitSleepers(0)
}
