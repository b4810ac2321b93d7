package gitguard

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"devgate/internal/config"
	"devgate/internal/testing/testrig"
)

func TestAllThatTellsGitWhatToRunIsFound(t *testing.T) {
	testrig.Need(t, "git")
	const repo = "git init -q; git commit -q --allow-empty -m a; "
	const module = "git init -q ../lib; git -C ../lib commit -q --allow-empty -m a; git -c protocol.file.allow=always submodule -q add ../lib a/lib; "
	// Each script runs in the folder that is searched. A missing folder is marked with a ?.
	for script, want := range map[string]string{
		"mkdir src":      "",
		repo:             ".git",
		repo + module:    ".git .gitmodules a/lib/.git",
		"git init -q ..": "",
		"git init -q a/b; git init -q --bare c.git; git init -q node_modules/d": "a/b/.git c.git",
		"git init -q --bare":                                                    ".",
		"git init -q --bare ..":                                                 ".",
		"git init -q --separate-git-dir store":                                  ".git store",
		"git init -q ../real; ln -s ../real/.git .git":                          ".",
		repo + module + "git submodule -q deinit -f a/lib":                      ".git .gitmodules a/lib",
		repo + "git worktree add -q .cache/other":                               ".cache/other/.git .git",
		repo + "git config core.hooksPath tools/hooks":                          ".git tools/hooks?",
		repo + "git config --global core.hooksPath .hooks":                      ".git .hooks?",
		repo + "mkdir -p .husky/_; git config core.hooksPath .husky/_":          ".git .husky",
		repo + "touch check; ln -s ../../check .git/hooks/pre-commit":           ".git check",
		repo + "mkdir h; rm -r .git/hooks; ln -s ../h .git/hooks":               ".git h",
		repo + "mkdir a h; ln -s ../h a/h; git config core.hooksPath a/h":       ".git a h",
		repo + "mkdir etc; git config includeIf.onbranch:x.path ../etc/git":     ".git etc",
		repo + "git config -f c core.hooksPath h; git config include.path ../c": ".git c h?",
		"git init -q ..; git config core.hooksPath top/hooks":                   "hooks?",
		"mkdir .git; mkfifo .git/config .gitmodules":                            ".git .gitmodules",
		"git init -q; git config core.fsmonitor 'touch ran'":                    ".git",
	} {
		home := config.RealPath(t.TempDir())
		dir := filepath.Join(home, "outer", "top")
		t.Setenv("HOME", home)
		t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(home, ".gitconfig"))
		setUp := exec.Command("sh", "-ec", `mkdir -p "$0"; cd "$0"; git config --global user.name a; git config --global user.email a@b; `+script, dir)
		if output, err := setUp.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
		paths, err := Find(dir)
		var names []string
		for _, path := range paths {
			name, _ := filepath.Rel(dir, path.Name)
			names = append(names, name+map[bool]string{true: "?"}[path.Missing])
		}
		if got := strings.Join(names, " "); got != want || err != nil || exists(dir, "ran") {
			t.Errorf("%s\ngot  %s, %v\nwant %s", script, got, err, want)
		}
	}
}

func FuzzAGitFileLeadsNowhereOutside(f *testing.F) {
	f.Add("gitdir: ../a/b\n", "../..")
	f.Add("gitdir: link/x", "link")
	f.Fuzz(func(t *testing.T, dotGit, link string) {
		dir := config.RealPath(t.TempDir())
		_ = os.Symlink(link, filepath.Join(dir, "link"))
		_ = os.WriteFile(filepath.Join(dir, ".git"), []byte(dotGit), 0o600)
		paths, _ := Find(dir)
		for _, path := range paths {
			if !config.Within(path.Name, dir) || config.RealPath(path.Name) != path.Name {
				t.Errorf("it names %q", path.Name)
			}
		}
	})
}
