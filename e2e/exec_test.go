package e2e

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestExecPassesBytesAndStatus(t *testing.T) {
	t.Parallel()
	forEachTarget(t, func(t *testing.T, on target) {
		agent := startGateway(t, on).as(alice, "agent")
		r := agent.ssh(`exec printf '%s\r\n\0\377\033[1m' "Bob's  --json"; echo oops >&2; exit 42`)
		if r.stdout != "Bob's  --json\r\n\x00\xff\x1b[1m" || !strings.HasSuffix(r.stderr, "oops\n") || r.status != 42 {
			t.Errorf("got %v", r)
		}
		agent.ssh("exec kill -TERM $$").fails(143)
		agent.ssh(`exec --cwd /tmp --env A=1,2 --env 'B=x y' echo "$PWD $A $B"`).prints("/tmp 1,2 x y\n")
		input := strings.Repeat("\x00\xffline\r\n", 1<<20)
		agent.run(input, "ssh", host, "exec --stdin cat").prints(input)
		agent.run("unasked", "ssh", host, "exec cat").prints("")
		agent.ssh("exec --cwd missing true").fails(125, "no such folder")
		agent.ssh("exec --user nobody-at-all true").fails(125, "user")
		if on != onLocal {
			agent.ssh("exec --user nobody id -un").prints("nobody\n")
		}
	})
}

func TestExecRefusesWrongUsageBeforeMakingABox(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	for line, phrase := range map[string]string{
		"exec": "missing", "exec --timeout 5 true": "no unit", "exec --max-output lots true": "not a size",
		"exec --env A true": "NAME=VALUE", "exec --json --max-output 1GiB true": "at most 16MiB",
	} {
		agent.ssh(line).fails(2, phrase)
	}
	agent.ssh("box ls --json").prints("[]\n")
}

func TestExecBoundsItsOutput(t *testing.T) {
	t.Parallel()
	agent := startGateway(t, onLocal).as(alice, "agent")
	cut := agent.ssh("exec --max-output 4 seq 100000; echo fin >&2")
	cut.prints("1\n2\n")
	cut.fails(0, "fin\n", "truncated")
	for line, want := range map[string]string{
		"printf a; printf b >&2; exit 3":      `{"exit_code":3,"stdout":"a","stderr":"b","truncated":false,"timed_out":false}`,
		"--max-output 4 printf abcd":          `{"exit_code":0,"stdout":"abcd","stderr":"","truncated":false,"timed_out":false}`,
		"--max-output 4 printf ab世":           `{"exit_code":0,"stdout":"ab","stderr":"","truncated":true,"timed_out":false}`,
		"--timeout 3s printf early; sleep 99": `{"exit_code":124,"stdout":"early","stderr":"","truncated":false,"timed_out":true}`,
	} {
		if got := agent.ssh("exec --json " + line); got.stdout != want+"\n" {
			t.Errorf("want %s from %v", want, got)
		}
	}
	wantPhrases(t, agent.ssh(`exec --json printf '\377'`).ok(), `"stdout_base64":"/w=="`)
	missing := agent.ssh("exec --json --cwd missing true")
	missing.fails(125)
	wantPhrases(t, missing.stdout, `{"error":{"code":"not_found"`)
	var large struct {
		Stdout    string
		Truncated bool
	}
	must(t, json.Unmarshal([]byte(agent.ssh("exec --json yes | head -c 5M").ok()), &large))
	if len(large.Stdout) != 1<<20 || !large.Truncated {
		t.Errorf("by default --json kept %d bytes, and truncated is %v", len(large.Stdout), large.Truncated)
	}
}

func TestExecEndsItsWholeTreeAndNothingElse(t *testing.T) {
	t.Parallel()
	forEachTarget(t, func(t *testing.T, on target) {
		g := startGateway(t, on)
		agent, box := g.as(alice, "agent"), g.as(alice, "default")
		agent.ssh("exec --timeout 1m sleep 7002 >/dev/null 2>&1 &").prints("")

		const tree = "(setsid env -i sleep 7003 >/dev/null 2>&1 &); trap '' TERM HUP; sleep 7003 & echo up"
		for _, rest := range []string{"; wait", "; exit 0"} {
			agent.ssh("exec --timeout 1s "+tree+rest).fails(124, "timed out after 1s")
			box.ssh("pgrep -fx 'sleep 7003'").fails(1)
		}
		agent.ssh("exec --timeout 1s --max-output 1k yes").fails(124)
		agent.run("", "sh", "-c", "ssh box exec yes | head -n1").prints("y\n")
		awaitProcesses(box, "yes", "0")

		for _, crash := range []bool{false, true} {
			running := agent.command("ssh", host, "exec "+tree)
			must(t, running.Start())
			awaitProcesses(box, "sleep 7003", "2")
			if crash {
				g.kill()
				g.start()
			} else {
				must(t, running.Process.Kill())
			}
			_ = running.Wait()
			awaitProcesses(box, "sleep 7003", "0")
		}
		awaitProcesses(box, "sleep 7002", "1")
	})
}
