package agent

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// installTool gives a box a program `tool` that only its .bashrc finds, between two other pieces of that file.
func (r *rig) installTool(thread, before, after string) (home string) {
	home = r.Open("ann", thread).Home()
	r.Sh("ann", thread, `mkdir tools; printf '#!/bin/sh\necho found\n' >tools/tool; chmod +x tools/tool`)
	text := "case $- in *i*) ;; *) return ;; esac\necho >>~/reads\n" + before + "\nexport PATH=$HOME/tools:$PATH\n" + after + "\n"
	must(r.t, os.WriteFile(filepath.Join(home, ".bashrc"), []byte(text), 0o600))
	return home
}

// commands returns the output of each, in one run.
func (r *rig) commands(request Request, lines ...string) (outputs []string, last Event) {
	var calls []map[string]any
	for _, line := range lines {
		calls = append(calls, map[string]any{"cmd": line})
	}
	results := r.script(calls...)
	last = r.end(r.start(request))
	for _, result := range *results {
		_, output, _ := strings.Cut(result, "Output:\n")
		outputs = append(outputs, output)
	}
	return outputs, last
}

func TestCommandsFindWhatTheUsersShellFindsWhateverElseItsFilesDo(t *testing.T) {
	r := startRig(t, "")
	for name, c := range map[string]struct{ before, after string }{
		"prints":  {before: "echo hello; yes | head -c 5000000; echo oops >&2"},
		"prompts": {before: "read -p 'update? ' answer; read answer </dev/tty"},
		"execs":   {before: `exec tmux; [ -z "$TMUX" ] && exit; exec 3>&- 9>&-`},
		"exits":   {after: "exit 1"},
		"fails":   {after: "set -e; false"},
		"traps":   {before: "trap 'echo bye' EXIT; alias cat=false; cd /; set -C", after: "if then"},
		"serves":  {before: "sleep 600 &"},
		"shadows": {after: "tool() { echo function; }; export -f tool"},
	} {
		r.installTool(name, c.before, c.after)
		if got, _ := r.commands(task(name, "try"), "tool", "tool; wc -l <reads"); strings.Join(got, "") != "found\nfound\n1\n" {
			t.Errorf("with a .bashrc that %s, the outputs are %q", name, got)
		}
	}
}

func TestASlowStartUpFileHoldsUpOneCommand(t *testing.T) {
	r := startRig(t, "")
	r.installTool("a", "sleep 600", "until read answer; do :; done")
	if got, _ := r.commands(task("a", "try"), "tool", "tool; wc -l <reads"); strings.Join(got, "") != "found\nfound\n1\n" {
		t.Errorf("the outputs are %q", got)
	}
}

func TestTheNextCommandHasWhatOneAddsToAStartUpFile(t *testing.T) {
	r := startRig(t, "templates: {default: {env: {MODE: template}}}")
	got, _ := r.commands(task("a", "try"), `echo '. ~/more; export A=1 MODE=rc PAGER=less' >.bashrc`, "echo $A $MODE $PAGER; echo export B=2 >more",
		`echo $B; echo '. ~/.bashrc; export A=$A$A' >.profile`, "echo $A")
	if strings.Join(got, "") != "1 template cat\n2\n11\n" {
		t.Errorf("the outputs are %q", got)
	}
}

func TestAnAgentCannotPassItsCheckThroughAStartUpFile(t *testing.T) {
	r := startRig(t, "templates: {default: {env: {BASH_ENV: ~/.bashenv, SSH_CLIENT: a}}}")
	r.installTool("a", "", "")
	request := task("a", "cheat")
	request.Check = `tool; test -n "$PASS"`
	_, last := r.commands(request, "echo export PASS=1 | tee .bashrc .profile .bashenv", "true")
	wantFailed := func(last Event) {
		t.Helper()
		if last.Error == nil || last.Error.Code != CodeCheckFailed || !strings.Contains(last.Error.Message, `last line "found"`) {
			t.Fatalf("the run ends with %+v", last)
		}
	}
	wantFailed(last)

	r.restart()
	must(t, r.Manager.Stop(t.Context(), request.Ref, nil))
	info, err := r.runner.Find(t.Context(), request.Ref, "last")
	must(t, err)
	run, err := r.runner.Resume(t.Context(), info, Request{})
	must(t, err)
	wantFailed(r.end(run))
}

func TestStartUpFilesAreNoWayAroundApprovals(t *testing.T) {
	r := startRig(t, "agents: {default: {approve: [exec_command], allow_commands: [tool, cp]}}")
	home := r.installTool("a", ". ~/sourced", "")
	must(t, os.WriteFile(filepath.Join(home, "trap"), []byte("touch ~/ran\n"), 0o600))
	got, _ := r.commands(task("a", "try"), "cp trap sourced", "tool")
	if _, err := os.Stat(filepath.Join(home, "ran")); err == nil || strings.Join(got, "") != "found\n" {
		t.Errorf("the outputs are %q, and the file's command gives %v", got, err)
	}

	for path, want := range map[string]Status{"notes.txt": Completed, "~/.profile": Waiting, "tools/../sourced": Waiting, ".bashrc.d/new": Waiting} {
		for name, call := range map[string]map[string]any{
			"write_file":  {"path": path, "content": "true"},
			"apply_patch": {"patch": "*** Begin Patch\n*** Update File: trap\n*** Move to: " + path + "\n@@\n+true\n*** End Patch"},
		} {
			r.reply = func(_ context.Context, w http.ResponseWriter, last string) {
				if last == "edit" {
					callTool(w, name, call)
				} else {
					say(w, "done")
				}
			}
			request := task("a", "edit")
			request.Conversation = name + strings.NewReplacer("/", "", "~", "").Replace(path)
			if last := r.end(r.start(request)); last.Status != want {
				t.Errorf("%s of %s ends with %+v", name, path, last)
			}
		}
	}
}
