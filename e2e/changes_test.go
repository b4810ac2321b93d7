package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

// change has the agent run a script.
func (a *agentRig) change(flags, script string) {
	a.model.Script(execCall(script), modeltest.Text("done"))
	a.agent.ssh("run " + flags + " change things").prints("done\n")
}

func TestDiffAndUndoWithoutGit(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onDocker, "chat", "templates: {default: {image: devgate-test/busybox}}")
	a.box.ssh("mkdir app; echo old | tee app/a app/gone notes; echo '*.log' >app/.gitignore").ok()
	a.change("--cwd app", `printf 'new\033[2J\302\233\r\n' >a; rm gone; printf 'caf\351' >latin; echo x >out.log; echo new >../notes`)

	a.agent.ssh("box stop").ok()
	diff := a.agent.ssh("runs diff last")
	wantPhrases(t, diff.ok(), "--- a/a\n", "-old\n+new\x1b[2J\u009b\r\n", "deleted file mode 100644\n", "+caf\xe9\n\\ No newline")
	wantPhrases(t, diff.stderr, "not in the patch: /workspace/notes (modified)", "left out: out.log (ignored)")
	wantPhrases(t, a.agent.ssh("box show").ok(), "stopped")

	a.box.ssh("echo mine >app/gone").ok()
	for _, line := range []string{"runs diff last", "runs diff --json last"} {
		if shown := a.agent.run("", "ssh", "-tt", host, line).ok(); strings.ContainsAny(shown, "\x1b\u009b") || !strings.Contains(shown, "+new") {
			t.Errorf("a terminal got %q", shown)
		}
	}
	var got struct {
		Patch   string
		Files   struct{ Count int }
		LeftOut struct{ Items []struct{ Path string } } `json:"left_out"`
	}
	must(t, json.Unmarshal([]byte(a.agent.ssh("runs diff --json last").ok()), &got))
	wantPhrases(t, got.Patch, "+new\x1b[2J\u009b\r\n", "GIT binary patch\nliteral 4\n")
	if got.Files.Count != 3 || len(got.LeftOut.Items) != 1 || got.LeftOut.Items[0].Path != "out.log" {
		t.Errorf("got %+v", got)
	}

	a.agent.ssh("runs undo last").fails(1, "nothing was undone", "gone (edited since)")
	a.box.ssh("cat notes; rm app/gone").prints("new\n")
	wantPhrases(t, a.agent.ssh("runs undo --json last").ok(), `"files":{"count":3`)
	a.box.ssh("cat app/a app/gone notes; ls app").prints("old\nold\nold\na\ngone\nout.log\n")
	wantPhrases(t, a.agent.ssh("runs undo last").stderr, "no files to take back")

	a.agent.ssh("box fork default copy").ok()
	a.as(alice, "copy").ssh("test -e notes && test ! -e .devgate/changes").ok()
	a.box.ssh("rm -r .devgate").ok()
	a.agent.ssh("runs diff last").fails(1, "no record", ".devgate was deleted")
}

func TestDiffAndUndoLeaveGitAlone(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	const sums = "find .git -type f | sort | xargs sha256sum"
	a.box.ssh("git init -q . && seq 9 >a && git add a && git -c user.name=t -c user.email=t@example.com commit -qm a").ok()
	before := a.box.ssh(sums).ok()

	a.model.Script(modeltest.Text("nothing to do"))
	a.agent.ssh("run think").ok()
	a.agent.ssh("runs diff last").prints("")

	release := make(chan struct{})
	waiting := make(chan struct{})
	a.model.Script(execCall("sed -i s/5/five/ a; ln -s a link"), modeltest.Func(func(modeltest.Request) modeltest.Reply {
		close(waiting)
		return modeltest.Hang("done", release)
	}))
	going := a.startRun("run change things")
	<-waiting
	soFar := a.agent.ssh("runs diff last")
	wantPhrases(t, soFar.stderr, "still going")
	a.agent.ssh("runs undo last").fails(75, "still going")
	close(release)
	going.wait().ok()

	a.agent.ssh("runs diff last").prints(soFar.ok())
	a.agent.ssh("runs undo last").ok()
	a.box.ssh(sums).prints(before)
	a.box.ssh("git status --short").prints("")
	a.box.run(soFar.stdout, "ssh", host, "git apply && git status --short").prints(" M a\n?? link\n")
}

func TestRunAsHasARecordOfItsOwn(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onDocker, "chat", "templates: {default: {user: dev, users: [{name: helper}]}}",
		"agents: {admin: {run_as: root}, helper: {run_as: helper}}")
	a.box.ssh("chmod 755 . && mkdir -m 777 open && echo old >a && echo secret >private && chmod 600 private").ok()

	a.change("--agent admin", "rm a")
	a.agent.ssh("runs undo last").ok()
	a.box.ssh("ls .devgate/changes-of/root").fails(2, "Permission denied")
	a.box.ssh("stat -c %U a").prints("dev\n")

	writeFile(t, filepath.Join(a.box.dir, "up"), "secret upload")
	a.model.Script(execCall("echo new >open/b"), modeltest.Func(func(modeltest.Request) modeltest.Reply {
		a.box.sftp("put up open/sftp")
		a.box.run("", "scp", "-O", "up", "box:open/scp")
		return modeltest.Text("done")
	}))
	a.agent.ssh("run --agent helper change things").ok()
	wantPhrases(t, a.agent.ssh("runs diff last").ok(), "+++ b/open/b\n")
	a.agent.ssh("exec --user root grep -r secret .devgate/changes-of/helper").fails(1)
	a.agent.ssh("runs undo last").ok()
	a.box.ssh("ls open").prints("scp\nsftp\n")
}

func TestUploadsAreNotTheRunsAndUndoCanBeRedone(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "scp")
	a := startAgentRig(t, onLocal, "chat")
	a.box.ssh("mkdir in; echo old | tee a both moved removed").ok()
	writeFile(t, filepath.Join(a.box.dir, "up"), "mine\n")
	must(t, os.MkdirAll(filepath.Join(a.box.dir, "tree", "deep"), 0o755))
	writeFile(t, filepath.Join(a.box.dir, "tree", "deep", "leaf"), "mine\n")

	waiting := make(chan struct{})
	held, release := context.WithCancel(t.Context())
	defer release()
	a.model.Script(execCall("echo run | tee a both made"), modeltest.Func(func(modeltest.Request) modeltest.Reply {
		close(waiting)
		<-held.Done()
		return execCall("echo run | tee -a edited in/up")
	}), modeltest.Text("done"))
	going := a.startRun("run change things")
	<-waiting
	a.box.sftp("put up notes.txt", "put up both", "put up edited", "rename moved there", "rm removed").ok()
	a.box.run("", "scp", "-O", "up", "box:~/in").ok()
	a.agent.run("", "scp", "-O", "-rp", filepath.Join(a.box.dir, "tree"), "box:copy").ok()
	release()
	going.wait().ok()

	const show = "grep -r . * | sort"
	after := a.box.ssh(show).ok()
	diff := a.agent.ssh("runs diff last")
	if patch := diff.ok(); strings.Count(patch, "diff --git") != 4 || strings.Contains(patch, "+mine") {
		t.Errorf("the patch is %s", patch)
	}
	undo := a.agent.ssh("runs undo last")
	for _, name := range []string{"notes.txt", "both", "moved", "there", "removed", "copy/deep/leaf"} {
		wantPhrases(t, diff.stderr, name+" (changed by SFTP or scp)")
		wantPhrases(t, undo.stderr, name+" (changed by SFTP or scp)")
	}
	a.box.ssh(show).prints("a:old\nboth:mine\ncopy/deep/leaf:mine\nedited:mine\nin/up:mine\nnotes.txt:mine\nthere:old\n")

	a.box.ssh("echo later >made").ok()
	a.agent.ssh("runs redo last").fails(1, "nothing was brought back", "made (edited since)")
	a.box.ssh("rm made").ok()
	a.agent.ssh("runs redo last").ok()
	a.box.ssh(show).prints(after)
}

func TestDiffHasTrackedFilesAndFailsIfPartial(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	a.box.ssh("git init -q . && mkdir dist && echo dist/ >.gitignore && echo old >dist/app.js && git add -f dist").ok()
	a.change("", "echo new >dist/app.js; truncate -s 17M big")
	diff := a.agent.ssh("runs diff last")
	diff.fails(1, "big (too large)", "--partial")
	wantPhrases(t, diff.stdout, "+++ b/dist/app.js\n")
	a.agent.ssh("runs diff --partial last").prints(diff.stdout)
	a.agent.ssh("runs undo last").fails(1, "not whole", "big (too large)", "the rest is undone")
	a.box.ssh("cat dist/app.js").prints("old\n")
	a.agent.ssh("runs undo --partial last").ok()
}

func TestAnUnreadDiffHoldsUpNothing(t *testing.T) {
	t.Parallel()
	a := startAgentRig(t, onLocal, "chat")
	a.change("", "seq -f %020g 400000 >long")
	a.agent.ssh("box stop").ok()
	diff := a.agent.command("ssh", host, "runs diff last")
	patch, err := diff.StdoutPipe()
	must(t, err)
	must(t, diff.Start())
	_, err = patch.Read(make([]byte, 1))
	must(t, err)

	a.box.ssh("true").ok()
	a.agent.ssh("box rm --force").ok()
	rest, err := io.ReadAll(patch)
	must(t, errors.Join(err, diff.Wait()))
	if !strings.HasSuffix(string(rest), "0400000\n") {
		t.Errorf("the patch ends after %d bytes", len(rest))
	}
}
