package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"devgate/internal/modeltest"
)

func TestAuditSaysWhoDidWhat(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat", "audit: {record_terminals: true}")
	writeFile(t, filepath.Join(a.box.dir, "up"), "data")
	a.box.ssh("echo 'one\ntwo' \x1b[2J >/dev/null").ok()
	a.box.sftp("put up", "mkdir d", "rename up d/up", "get d/up down", "-rm nope", "rm d/up").ok()
	a.box.run("", "ssh", "-W", "127.0.0.1:1", host)
	a.model.Script(execCall("echo by-the-agent"), modeltest.Text("done"))
	a.agent.ssh("run work").ok()
	wantPhrases(t, a.box.run("", "ssh", "-tt", host, "printf 'on a %s' terminal").stderr, "is recorded")
	a.as(bob, "agent").ssh("box ls --owner alice").fails(1)
	a.as(admin, "agent").ssh("box stop --owner alice").ok()

	type entry struct{ Event, Owner, Key, Thread, Box, Op, Path, To, Result, Name, Arguments, File string }
	box := decodeJSON[struct{ ID string }](t, a.agent.ssh("box show --json").ok()).ID
	var kinds, transfers []string
	for _, e := range decodeJSON[[]entry](t, a.agent.ssh("audit --json").ok()) {
		inBox := slices.Contains([]string{"sftp", "tool", "recording"}, e.Event)
		if e.Owner != "alice" || !strings.HasPrefix(e.Key, "SHA256:") || e.Thread != "default" || inBox && e.Box != box {
			t.Errorf("an entry of alice's is %+v", e)
		}
		switch kinds = append(kinds, e.Event); e.Event {
		case "sftp":
			transfers = append(transfers, strings.ReplaceAll(fmt.Sprint(e.Op, " ", e.Path, " ", e.To, " ", e.Result), "/workspace/", ""))
		case "tool":
			wantPhrases(t, e.Name+e.Arguments, "exec_command", "by-the-agent")
		case "recording":
			wantPhrases(t, readFile(t, a.path("state", "audit", e.File)), `"version":2`, "on a terminal")
		}
	}
	wantPhrases(t, fmt.Sprint(kinds), "login", "command", "forward", "tool", "run", "recording")
	want := "write up  ok, mkdir d  ok, rename up d/up ok, download d/up  ok, remove nope  failed, remove d/up  ok"
	if got := strings.Join(transfers, ", "); got != want {
		t.Errorf("the SFTP events are %s", got)
	}

	all := a.as(admin, "agent").ssh("audit --all --since 1h").ok()
	wantPhrases(t, all, `one\ntwo`, "refusal   owner=bob", "admin     owner=admin")
	if strings.Contains(all, "\x1b") {
		t.Errorf("a user's control characters are in %q", all)
	}
	a.as(bob, "agent").ssh("audit --json --event sftp,tool").prints("[]\n")
}
