package ignore

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"devgate/internal/testing/testrig"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// kept lists the files below dir that are not ignored.
func kept(t *testing.T, dir string, rules *Rules) (paths []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		switch {
		case rules.Ignores(e.Name(), e.IsDir()):
		case e.IsDir():
			for _, path := range kept(t, filepath.Join(dir, e.Name()), rules.Enter(e.Name())) {
				paths = append(paths, e.Name()+"/"+path)
			}
		default:
			paths = append(paths, e.Name())
		}
	}
	slices.Sort(paths)
	return paths
}

func TestSameFilesAreIgnoredAsByGit(t *testing.T) {
	testrig.Need(t, "git")
	top := t.TempDir()
	git := func(dir string, arguments ...string) string {
		command := exec.CommandContext(t.Context(), "git", arguments...)
		command.Dir, command.Env = dir, []string{"HOME=" + top, "GIT_CONFIG_NOSYSTEM=1"}
		output, err := command.Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(output)
	}
	git(top, "init", "-q")
	dirs := []string{".", "a", "a/b", "a/b/a", "b", "b/a", "sub"}
	for _, dir := range append(dirs, "sub/a", "sub/a/b") {
		for _, name := range []string{"x.o", "ab", "A1", "#c", "!d", "e ", "é", "[", "]", "-"} {
			write(t, filepath.Join(top, dir, name), "")
		}
	}
	parts := []string{
		"a", "b", "a", "b", "*", "**", "**", "*.o", "a*", "?b", "??", "[a-b]", "[!a]*", "[^x]?", "[[:upper:]][[:digit:]]", "[]]", "[a-]",
		"[", `\[`, "#c", `\#c`, `\!d`, "e ", `e\ `, "ab  ", "é", `a\`, "x**o", "",
	}
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // seeded on purpose
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 150 {
		var story strings.Builder
		for _, name := range []string{".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore", "sub/.gitignore"} {
			text := pick("", "", "\ufeff")
			for range random.IntN(4) {
				text += pick("", "", "!") + pick("", "", "/") + pick(parts...)
				for range random.IntN(3) {
					text += "/" + pick(parts...)
				}
				text += pick("\n", "\n", "/\n", "\r\n")
			}
			write(t, filepath.Join(top, name), text)
			fmt.Fprintf(&story, "%s: %q\n", name, text)
		}
		for _, dir := range []string{top, filepath.Join(top, "sub")} {
			if dir != top && For(top).Ignores("sub", true) {
				continue
			}
			want := strings.FieldsFunc(git(dir, "ls-files", "-z", "--others", "--exclude-standard"), func(r rune) bool { return r == 0 })
			if got := kept(t, dir, For(dir)); !slices.Equal(got, want) {
				t.Fatalf("in %s with\n%sgot  %q\nwant %q", dir, &story, got, want)
			}
		}
	}
}

func TestRulesEndAtRepositoriesAndNamedFolders(t *testing.T) {
	top := t.TempDir()
	for name, content := range map[string]string{
		".git/info/exclude": "*.x", ".gitignore": "*.o\nout/", "a.o": "", "out/b.o": "",
		"inner/.git/HEAD": "", "inner/c.o": "",
		"tree/.git": "gitdir: ../.git/worktrees/tree\n", ".git/worktrees/tree/commondir": "../..\n", "tree/d.x": "", "tree/d.o": "",
		"pipe/e": "",
	} {
		write(t, filepath.Join(top, name), content)
	}
	if err := syscall.Mkfifo(filepath.Join(top, "pipe/.gitignore"), 0o600); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string]string{top: ".gitignore inner/c.o pipe/.gitignore pipe/e tree/d.o", top + "/out": "b.o"} {
		if got := strings.Join(kept(t, dir, For(dir)), " "); got != want {
			t.Errorf("in %s: got %s, want %s", dir, got, want)
		}
	}
}
