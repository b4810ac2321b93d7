package changes

import (
	"os"
	"strings"
	"testing"
	"time"

	"devgate/internal/link/wire"
	"devgate/internal/testing/testrig"
)

func (r *rig) redo() wire.ChangesReport {
	r.t.Helper()
	report, err := r.Redo(r.request)
	r.must(err)
	return report
}

// play does steps during a run. One is the run's script, or "HOW NAMES: SCRIPT" for a transfer.
func (r *rig) play(steps ...string) {
	r.t.Helper()
	transfers := r.Transfers()
	notes := map[string]func(string){
		"writing": transfers.Writing, "wrote": transfers.Wrote, "placed": transfers.Placed, "mode": transfers.SetAttributes,
	}
	r.must(r.Start(r.request))
	for _, step := range steps {
		head, script, isTransfer := strings.Cut(step, ": ")
		if !isTransfer {
			r.sh(step)
			continue
		}
		r.sh(script)
		words := strings.Fields(head)
		for _, name := range words[1:] {
			notes[words[0]](r.path + "/" + name)
		}
	}
	r.must(r.End(r.request))
}

func TestTransfersAreNotTheRuns(t *testing.T) {
	for name, c := range map[string]struct {
		steps                           []string
		files, leftOut, missing, undone string
	}{
		"over the run's edit":  {[]string{"echo run >a", "wrote a: echo mine >a"}, "", "a", "", "grep -x mine a"},
		"under the run's edit": {[]string{"wrote a: echo mine >a", "echo run >a"}, "a: modified", "a", "", "grep -x mine a"},
		"removed by the run":   {[]string{"mkdir n", "wrote n/b: echo mine >n/b", "rm -r n"}, "n/b: deleted", "n/b", "", "grep -x mine n/b"},
		"not whole yet":        {[]string{"writing b: echo mi >b", "echo ne >>b"}, "", "b", "", "grep ne b"},
		"through a link":       {[]string{"ln -s d l", "wrote l/f: echo mine >l/f"}, "l: added", "d/f", "", "grep -x mine d/f"},
		"by a passing name":    {[]string{"wrote t: echo mine >t", "placed t a: mv t a"}, "", "a", "", "grep -x mine a"},
		"a renamed folder":     {[]string{"placed d e: mv d e", "echo run >e/f"}, "e/f: modified", "d/f e/f", "", "grep -x old e/f; test ! -e d"},
		"a mode":               {[]string{"echo run >a", "mode a: chmod +x a"}, "a: modified", "a", "", "grep -x old a; test -x a"},
		"large":                {[]string{"wrote b: seq 99 >b", "mode b: chmod +x b"}, "", "b", "", "test -s b"},
		"large, then edited":   {[]string{"wrote a: seq 99 >a", "echo run >a"}, "", "", "a", "grep run a"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "mkdir d; echo old | tee a d/f")
			r.limits.file = 100
			r.play(c.steps...)
			after := r.files(r.path)
			report, _ := r.diff()
			r.want(report.Files, c.files)
			var named []string
			for name := range strings.FieldsSeq(c.leftOut) {
				named = append(named, name+": "+transferred.String())
			}
			if c.missing != "" {
				c.missing += ": " + afterTransfer.String()
				named = append(named, c.missing)
			}
			r.want(report.LeftOut, strings.Join(named, ", "))
			r.want(report.Missing, c.missing)
			r.want(r.undo().Conflicts, "")
			r.sh(c.undone)
			r.want(r.redo().Files, c.files)
			r.wantFiles(r.files(r.path), after)
			r.sh(`test -z "$(ls ` + wire.SharedChangesFolder + `)"`)
		})
	}
}

func TestAnotherUsersInboxDecidesNothingThatUndoWrites(t *testing.T) {
	r := newRig(t, "echo old | tee a b c")
	r.request.User = "other"
	r.must(Share(r.path))
	r.play("wrote a: echo mine >a", "placed b: rm b", "mode c: chmod 4755 c", "echo run | tee a b c d")
	r.want(r.undo().Files, "d: added")
}

func TestAnUploadThatBeganBeforeTheRunIsNotItsChange(t *testing.T) {
	r := newRig(t, "echo mi >a")
	transfers := r.Transfers()
	transfers.Writing(r.path + "/a")
	r.must(r.Start(r.request))
	transfers.Writing(r.path + "/a")
	r.sh("echo ne >>a")
	r.want(r.undo().Files, "")
}

func TestRedo(t *testing.T) {
	r := newRig(t, "echo old >a")
	r.run("echo first | tee a b")
	r.want(r.redo().Files, "")
	r.undo()
	r.run("echo resumed >c")
	r.undo()
	r.want(r.redo().Files, "c: added")
	r.sh("echo mine >a")
	r.want(r.redo().Conflicts, "a: edited since")
	r.sh("test ! -e b; mv a mine")
	r.want(r.redo().Files, "a: modified, b: added")
	r.sh("grep first a; grep first b; grep resumed c; grep mine mine")
	r.want(r.redo().Files, "")
}

func TestTrackedFilesAreRecordedThoughIgnored(t *testing.T) {
	testrig.Need(t, "git")
	r := newRig(t, `git init -q; mkdir -p dist/deep .cache .devgate; printf 'dist/\n*.log\n' >.gitignore
		echo 1 | tee dist/deep/a dist/gone dist/loose a.log .cache/a .devgate/a; git add -f dist/deep dist/gone a.log .cache .devgate`)
	before := r.files(r.path + "/dist/deep")
	r.run("echo 2 | tee dist/deep/a dist/loose a.log new.log .cache/a .devgate/a; git rm -qf dist/gone; git add -f new.log")
	report := r.undo()
	r.want(report.Files, ".cache/a: modified, .devgate/a: modified, a.log: modified, dist/deep/a: modified, dist/gone: deleted, new.log: added")
	r.want(report.LeftOut, "dist/loose: ignored")
	r.want(report.Missing, "")
	r.wantFiles(r.files(r.path+"/dist/deep"), before)
}

func TestEachLimitMakesAPatchPartial(t *testing.T) {
	for want, lower := range map[string]func(*limits){
		"d/b: too large":                     func(l *limits) { l.file = 5 },
		"d/b: over the limit of bytes":       func(l *limits) { l.bytes = 5 },
		"d: over the limit of files or time": func(l *limits) { l.entries = 2 },
		"":                                   func(*limits) {},
	} {
		r := newRig(t, "mkdir d; echo 1 >d/a; seq 9 >d/b")
		lower(&r.limits)
		r.run("rm d/b")
		r.run("true")
		report, _ := r.diff()
		r.want(report.Missing, want)
	}
}

func FuzzInbox(f *testing.F) {
	f.Add([]byte("\x85\x62/a\x01\x00\xf6\x40"))
	f.Fuzz(func(t *testing.T, inbox []byte) {
		r := newRig(t, "")
		s, err := r.open(r.request, creating)
		r.must(err)
		defer s.store.close()
		r.must(os.WriteFile(r.path+"/"+wire.OwnChangesFolder+"/"+packName(1), inbox, 0o600))
		top := tree{"/a": {Mode: 0o40755}, "/a/b": {Mode: 0o100644}}
		(&record{start: top, LeftOut: map[string]reason{}}).rebase(s.readInbox(1, time.Now()), top, true)
	})
}
