package changes

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"devgate/internal/testing/testrig"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func randomLines(random *rand.Rand, most int) (text string) {
	for range random.IntN(most) {
		text += pick(random, "a", "", "-- x", "++ x", "@@ -1 +1 @@", `\ No newline`, "caf\xe9", " \t", "%s", fmt.Sprint(random.Int()), fmt.Sprint(random.Int())) +
			pick(random, "\n", "\n", "\n", "\r\n", "")
	}
	return text
}

// scramble makes, changes and removes things at a few paths, so that they often meet.
func (r *rig) scramble(random *rand.Rand, count int) {
	for range count {
		name := r.path
		for range 1 + random.IntN(3) {
			if info, err := os.Lstat(name); err != nil || !info.IsDir() {
				_ = os.Remove(name)
				r.must(os.Mkdir(name, 0o755))
			}
			name += "/" + pick(random, "a", "a", "a", "a.b", "b", "b", "x y", " z ", "q\"\\\t\n", "é \xff", "-")
		}
		if existing := slices.Sorted(maps.Keys(r.files(r.path))); len(existing) > 0 && random.IntN(2) == 0 {
			name = r.path + "/" + pick(random, existing...)
		}
		info, err := os.Lstat(name)
		if err == nil && info.Mode().IsRegular() && random.IntN(3) > 0 {
			content, err := os.ReadFile(name)
			r.must(err)
			at := random.IntN(len(content) + 1)
			content = slices.Replace(content, at, min(len(content), at+random.IntN(9)), []byte(randomLines(random, 3))...)
			r.must(os.WriteFile(name, content, 0))
			r.must(os.Chmod(name, pick(random, info.Mode(), 0o755, 0o644, 0o600)))
			continue
		}
		r.must(os.RemoveAll(name))
		switch random.IntN(8) {
		case 0:
		case 1:
			r.must(os.Symlink(pick(random, "a", "../b", "no\nwhere\xff"), name))
		case 2:
			r.must(os.Mkdir(name, pick[fs.FileMode](random, 0o755, 0o700)))
		default:
			content := pick(random, "", "\x00", "", "") + randomLines(random, pick(random, 1, 5, 60))
			r.must(os.WriteFile(name, []byte(content), pick[fs.FileMode](random, 0o644, 0o755, 0o600)))
		}
	}
}

// asGitSees drops folders, and the modes that a patch cannot state.
func asGitSees(files map[string]file) map[string]file {
	seen := map[string]file{}
	for name, f := range files {
		if !f.mode.IsDir() {
			seen[name] = file{f.mode & (fs.ModeType | 0o100), f.content}
		}
	}
	return seen
}

func git(t testing.TB, dir string, stdin []byte, arguments ...string) {
	t.Helper()
	cmd := exec.Command("git", arguments...)
	cmd.Dir, cmd.Stdin = dir, bytes.NewReader(stdin)
	cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("git %s: %v: %s\n%s", strings.Join(arguments, " "), err, output, stdin)
	}
}

func (r *rig) checkOut(files map[string]file) string {
	dir := r.t.TempDir()
	for name, f := range files {
		name = dir + "/" + name
		r.must(os.MkdirAll(filepath.Dir(name), 0o755))
		if f.mode.IsRegular() {
			r.must(os.WriteFile(name, []byte(f.content), f.mode|0o644))
		} else {
			r.must(os.Symlink(f.content, name))
		}
	}
	return dir
}

// interruptUndo does a random part of an undo's writes.
func (r *rig) interruptUndo(random *rand.Rand) {
	s, err := r.open(r.request, writing)
	r.must(err)
	defer s.store.close()
	u := &undo{session: s}
	u.record, err = s.loadRecord()
	r.must(err)
	u.plan()
	r.want(u.conflicts, "")
	u.packs, err = s.openPacks(u.record.Changes)
	r.must(err)
	defer u.packs.close()
	prepare, commit := u.actions()
	done := random.IntN(len(prepare) + len(commit) + 1)
	if r.must(run(prepare[:min(done, len(prepare))])); done > len(prepare) {
		u.record.Undoing = true
		r.must(s.saveRecord(u.record))
		r.must(run(commit[:done-len(prepare)]))
	}
}

func TestPatchLeadsToTheNewTreeAndUndoToTheOld(t *testing.T) {
	testrig.Need(t, "git")
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, r := rand.New(rand.NewPCG(seed, 0)), newRig(t, "")
			r.request.UTF8 = seed%2 == 0
			r.scramble(random, 25)
			before := r.files(r.path)
			r.must(r.Start(r.request))
			r.scramble(random, 15)
			after := r.files(r.path)
			_, soFar := r.diff()
			r.must(r.End(r.request))

			_, patch := r.diff()
			if !bytes.Equal(soFar, patch) || r.request.UTF8 && !utf8.Valid(patch) {
				t.Fatalf("the patch is %q, and before the end was %q", patch, soFar)
			}
			copied := r.checkOut(asGitSees(before))
			git(t, copied, patch, "apply")
			r.wantFiles(asGitSees(r.files(copied)), asGitSees(after))

			for range seed % 3 {
				r.interruptUndo(random)
			}
			r.want(r.undo().Conflicts, "")
			r.wantFiles(r.files(r.path), before)
			r.want(r.redo().Conflicts, "")
			r.wantFiles(r.files(r.path), after)
		})
	}
}

// BenchmarkMark gives the time of a mark of 50,000 files, as a ratio to that of `git add -A` into a fresh index.
func BenchmarkMark(b *testing.B) {
	testrig.Need(b, "git")
	r, random := newRig(b, ""), rand.New(rand.NewPCG(1, 0))
	for i := range 50_000 {
		dir := fmt.Sprintf("%s/%d/%d", r.path, i/2000, i/20)
		r.must(os.MkdirAll(dir, 0o755))
		r.must(os.WriteFile(fmt.Sprintf("%s/%d.txt", dir, i), []byte(randomLines(random, 400)), 0o644))
	}
	seconds := map[string]float64{}
	measure := func(name string, do func()) {
		before := b.Elapsed()
		do()
		seconds[name] += (b.Elapsed() - before).Seconds()
	}
	for b.Loop() {
		r.sh("rm -rf .git .devgate")
		git(b, r.path, nil, "init", "-q")
		measure("git", func() { git(b, r.path, nil, "add", "-A") })
		r.request.Run = "first"
		measure("first", func() { r.must(r.Start(r.request)) })
		measure("end", func() { r.must(r.End(r.request)) })
		r.request.Run = "second"
		measure("again", func() { r.must(r.Start(r.request)) })
	}
	b.ReportMetric(seconds["git"]/float64(b.N), "git-s")
	for _, name := range []string{"first", "end", "again"} {
		b.ReportMetric(seconds[name]/seconds["git"], name+"/git")
	}
}
