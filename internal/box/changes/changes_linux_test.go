package changes

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"devgate/internal/link/wire"
)

// rig is a workspace, and a run in it.
type rig struct {
	Workspace
	t       testing.TB
	request wire.ChangesRequest
}

func newRig(t testing.TB, setup string) *rig {
	dir := t.TempDir()
	t.Cleanup(func() { _ = exec.Command("chmod", "-R", "u+rwx", dir).Run() })
	r := &rig{Workspace: In(dir), t: t, request: wire.ChangesRequest{Run: "one", Dir: dir}}
	r.sh(setup)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) sh(script string) {
	r.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.path
	if output, err := cmd.CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v: %s", script, err, output)
	}
}

// run makes script the run's work.
func (r *rig) run(script string) {
	r.t.Helper()
	r.must(r.Start(r.request))
	r.sh(script)
	r.must(r.End(r.request))
}

func (r *rig) diff() (report wire.ChangesReport, patch []byte) {
	r.t.Helper()
	var out bytes.Buffer
	r.must(r.Diff(r.request, &out))
	line, patch, _ := bytes.Cut(out.Bytes(), []byte("\n"))
	r.must(json.Unmarshal(line, &report))
	return report, patch
}

func (r *rig) undo() wire.ChangesReport {
	r.t.Helper()
	report, err := r.Undo(r.request)
	r.must(err)
	return report
}

func (r *rig) want(list wire.ChangeList, want string) {
	r.t.Helper()
	var got []string
	for _, item := range list.Items {
		got = append(got, item.Path+": "+item.Status)
	}
	if got := strings.ReplaceAll(strings.Join(got, ", "), r.path, "~"); got != want {
		r.t.Errorf("got %q, want %q", got, want)
	}
}

// file is a file, link or folder as a test sees it.
type file struct {
	mode    fs.FileMode
	content string
}

func (r *rig) files(top string) map[string]file {
	r.t.Helper()
	all := map[string]file{}
	r.must(filepath.Walk(top, func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == top {
			return err
		}
		f := file{mode: info.Mode()}
		switch {
		case info.Name() == ".devgate":
			return fs.SkipDir
		case f.mode.IsRegular():
			var data []byte
			data, err = os.ReadFile(name)
			f.content = string(data)
		case !f.mode.IsDir():
			f.content, err = os.Readlink(name)
		}
		all[name[len(top)+1:]] = f
		return err
	}))
	return all
}

func (r *rig) wantFiles(got, want map[string]file) {
	r.t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	for name := range all {
		if g, w := got[name], want[name]; g != w {
			r.t.Fatalf("%q is %v %.200q, want %v %.200q", name, g.mode, g.content, w.mode, w.content)
		}
	}
}

func TestUndoRefusesAndChangesNothing(t *testing.T) {
	for later, conflicts := range map[string]string{
		"echo mine >>a; rm new":         "a: edited since",
		"chmod +x a":                    "a: edited since",
		"echo mine >d/gone":             "d/gone: edited since",
		"rmdir d":                       "d/gone: its folder is gone",
		"mv d e; ln -s e d":             "d/gone: its folder is gone",
		"echo mine >swap/deep/mine":     "swap/deep/mine: in a folder that was a file",
		"rm -r made; echo mine >./made": "made: edited since",
	} {
		r := newRig(t, "mkdir d; echo 1 | tee a d/gone swap")
		r.run("echo 2 | tee a new; rm d/gone swap; mkdir -p swap/deep made; touch swap/deep/x made/x")
		r.sh(later)
		before := r.files(r.path)
		r.want(r.undo().Conflicts, conflicts)
		r.wantFiles(r.files(r.path), before)
	}
}

func TestUndoKeepsWhatIsNotTheRuns(t *testing.T) {
	r := newRig(t, "echo 1 >a; echo 1 >other; ln a twin")
	r.run("rm a; echo 2 >a; mkdir new; touch new/x")
	r.sh("echo mine | tee other new/mine")
	r.want(r.undo().Files, "a: modified, new/x: added")
	r.sh(`test "$(cat a twin other new/*)" = "$(printf '1\n1\nmine\nmine')"`)
	r.want(r.undo().Files, "")
}

func TestWhatIsLeftOutAtOneEndIsNeverTakenForNewOrDeleted(t *testing.T) {
	r := newRig(t, `printf 'secret\nbuild/\n' >.gitignore; mkdir build src .cache; echo 1 | tee secret build/out src/a kept grows; seq 99 >shrinks`)
	r.limits.file = 100
	r.run(`printf 'src/\nkept\n*.log\n' >.gitignore; echo 2 | tee src/a src/new x.log shrinks .cache/x; seq 99 >grows; mkfifo pipe; mkdir .git`)
	report, _ := r.diff()
	r.want(report.Files, ".gitignore: modified, src/a: modified")
	r.want(report.LeftOut, ".git: git's own, grows: too large, pipe: a special file, shrinks: too large, src/new: ignored, x.log: ignored")
	r.want(report.Unseen, "build: ignored")
	r.want(r.undo().Conflicts, "")
	r.sh(`test "$(cat secret build/out kept src/a shrinks src/new | tr -d '\n')" = 111122; test -s grows`)
}

func TestWorkingDirectoryHasFirstClaim(t *testing.T) {
	for name, lower := range map[string]func(*limits){
		"entries": func(l *limits) { l.entries = 4 },
		"bytes":   func(l *limits) { l.bytes = 6 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "mkdir a work; for f in a/1 a/2 a/3 a/4 work/1 work/2; do echo 1 >$f; done")
			r.request.Dir += "/work"
			lower(&r.limits)
			r.run("rm work/1 a/3; echo 2 >work/2; echo 2 >work/3")
			report := r.undo()
			r.want(report.Files, "1: deleted, 2: modified, 3: added")
			r.want(report.Elsewhere, "")
			if report.LeftOut.Count+report.Unseen.Count == 0 {
				t.Error("nothing is said to be left out")
			}
			r.sh("test -e a/1 -a -e a/2 -a -e a/4 -a -e work/1")
		})
	}
}

func TestChangesElsewhereAreNamedAndUndone(t *testing.T) {
	r := newRig(t, "echo 1 >a")
	r.request.Dir = t.TempDir()
	r.run("echo 2 >a; echo 2 >" + r.request.Dir + "/b")
	report, patch := r.diff()
	r.want(report.Files, "b: added")
	r.want(report.Elsewhere, "~/a: modified")
	if bytes.Count(patch, []byte("diff --git")) != 1 {
		t.Errorf("the patch is %s", patch)
	}
	r.undo()
	r.sh("grep 1 a; test ! -e " + r.request.Dir + "/b")
}

func TestEditsBeforeAResumeAreNotTheRuns(t *testing.T) {
	r := newRig(t, "seq 30 | tee a b mine")
	r.run("echo run >>a; touch brief")
	r.sh("echo user >>mine; echo user >>b")
	r.run("echo again >>a; echo run >>b; rm brief")
	r.want(r.undo().Files, "a: modified, b: modified")
	r.sh("seq 30 | cmp - a; (seq 30; echo user) | cmp - b; cmp b mine")

	r.run("echo first >>a")
	r.sh("sed -i s/^15$/user/ a")
	r.run("sed -i s/^1$/second/ a")
	report, patch := r.diff()
	if text := string(patch); !strings.Contains(text, "+first") || !strings.Contains(text, "+second") || strings.Contains(text, "user") || len(report.Notes) != 1 {
		t.Errorf("got %q and %s", report.Notes, patch)
	}
	r.want(r.undo().Conflicts, "a: edited before the run was resumed")
}

func TestRunWithoutAnEnd(t *testing.T) {
	r := newRig(t, "echo 1 | tee a mine")
	r.must(r.Start(r.request))
	r.sh("echo 2 >a")
	r.must(r.Start(r.request)) // as after a crash
	report, patch := r.diff()
	if r.want(report.Files, "a: modified"); !bytes.HasSuffix(patch, []byte("-1\n+2\n")) {
		t.Errorf("the patch is %s", patch)
	}
	ended := time.Now()
	for stamp := ended; stamp.Sub(ended) < 200*time.Millisecond; {
		r.must(os.WriteFile(r.path+"/mine", []byte("mine"), 0o644))
		info, err := os.Stat(r.path + "/mine")
		r.must(err)
		stamp = info.ModTime()
	}
	r.request.EndedAgo = time.Since(ended)
	report = r.undo()
	r.want(report.Files, "a: modified")
	r.want(report.LeftOut, "mine: changed after the run")
	r.sh("grep 1 a; grep mine mine")
}

func TestStoppedBoxDoesNotShowItsBindsAsDeleted(t *testing.T) {
	r := newRig(t, "mkdir app; touch app/a")
	r.request.Binds = []string{"app"}
	r.must(r.Start(r.request))
	r.sh("rm app/a; touch b")
	r.request.Stopped = true
	report, _ := r.diff()
	r.want(report.Files, "b: added")
	r.want(report.Unseen, "app: not readable while the box is stopped")
}

func TestWriteWithinTheClocksTickIsSeen(t *testing.T) {
	r := newRig(t, "")
	now := time.Unix(100, 5e8)
	for changed, want := range map[time.Duration]bool{time.Millisecond: false, 50 * time.Millisecond: true, 500 * time.Millisecond: false} {
		if isSettled(stamp{Changed: now.Add(-changed).UnixNano()}, now) != want {
			t.Errorf("a change %v ago is settled: %v", changed, !want)
		}
	}
	for i := range 10 {
		r.request.Run = fmt.Sprint(i)
		r.must(os.WriteFile(r.path+"/a", []byte("1"), 0o644))
		r.must(r.Start(r.request))
		r.must(os.WriteFile(r.path+"/a", []byte("2"), 0o644))
		r.must(r.End(r.request))
		report, _ := r.diff()
		r.want(report.Files, "a: modified")
	}
}

func TestRunsAtOnceSaySo(t *testing.T) {
	r := newRig(t, "")
	other := wire.ChangesRequest{Run: "two", Dir: r.path}
	started := make(chan error)
	go func() { started <- r.Start(other) }()
	r.must(r.Start(r.request))
	r.must(<-started)
	r.sh("touch a")
	r.must(r.End(other))
	r.must(r.End(r.request))
	if report, _ := r.diff(); report.Files.Count != 1 || !slices.Equal(report.Notes, []string{"these changes include those made meanwhile by run two"}) {
		t.Errorf("got %+v", report)
	}
}

func TestOldRunsArePrunedWithTheirPacks(t *testing.T) {
	r := newRig(t, "")
	r.limits.runs = 2
	for i := range 6 {
		r.request.Run = fmt.Sprint(i)
		r.run(fmt.Sprintf("echo %d >a", i))
		r.must(os.Chtimes(filepath.Join(r.path, wire.OwnChangesFolder, r.request.Run+runSuffix), time.Time{}, time.Unix(int64(i+1), 0)))
	}
	r.sh("cd " + wire.OwnChangesFolder + "; test $(ls *.pack | wc -l) = 3; test $(ls | wc -l) = 6")
	r.undo()
	r.request.Run = "4"
	r.undo()
	r.sh("grep 3 a")
	r.request.Run = "3"
	if _, err := r.Undo(r.request); err == nil || !strings.Contains(err.Error(), "newer runs") {
		t.Errorf("got %v", err)
	}
}

func TestDamagedRecordChangesNothing(t *testing.T) {
	r := newRig(t, "echo first >a; echo second >b")
	r.run("echo 2 | tee a b")
	r.sh("sed -i s/second/SECOND/ " + wire.OwnChangesFolder + "/*.pack")
	before := r.files(r.path)
	if _, err := r.Undo(r.request); err == nil || !strings.Contains(err.Error(), "damaged; nothing was changed") {
		t.Errorf("got %v", err)
	}
	r.wantFiles(r.files(r.path), before)
}

func TestUndoGetsThroughReadOnlyFolders(t *testing.T) {
	r := newRig(t, "mkdir -p kept gone/deep; echo 1 | tee kept/a gone/deep/a; chmod -R a-w gone")
	before := r.files(r.path)
	r.run("chmod -R u+w gone; rm -r gone; mkdir -p new/deep; echo 2 | tee kept/a new/deep/a; chmod -R a-w kept new")
	r.want(r.undo().Conflicts, "")
	r.wantFiles(r.files(r.path), before)
}
