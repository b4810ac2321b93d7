package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"devgate/internal/testing/modeltest"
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

func TestAuditHasNoValuesOfVariables(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat", "audit: {record_terminals: true}")
	a.agent.ssh(`exec --env 'A=hush 2' --env=B=hush3 printenv A B`).prints("hush 2\nhush3\n")
	a.agent.ssh("exec --env A=hush4 --nope true").fails(2)
	a.agent.run("", "ssh", "-tt", host, "term start --env A=hush5 t true").ok()
	a.as(admin, "agent").ssh("exec --owner alice --env A=hush6 true").ok()
	a.box.ssh("API_TOKEN=hush7 true https://me:hush8@localhost/").ok()
	a.stop()
	must(t, filepath.WalkDir(a.path("state", "audit"), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(readFile(t, name), "hush") {
			t.Errorf("%s has a value: %s", name, readFile(t, name))
		}
		return err
	}))
	wantPhrases(t, readFile(t, a.path("state", "audit", "audit.jsonl")), "exec --env A=… --env=B=… printenv A B")
}
