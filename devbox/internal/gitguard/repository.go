package gitguard

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// maxFile bounds one of git's own files, and maxIncludes the files of one config.
	maxFile, maxIncludes = 1 << 20, 20
	gitTimeout           = time.Minute
)

func exists(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

// examine guards the repository at top, if there is one, with its submodules and other work trees.
func (f *finder) examine(top string) {
	bare := exists(top, "HEAD") && exists(top, "objects") && exists(top, "refs")
	if f.seen[top] || f.err != nil || !bare && !exists(top, ".git") {
		return
	}
	if f.seen[top] = true; len(f.seen) > maxRepositories {
		f.fail("%q has more than the limit of %d git repositories to guard; name a smaller folder", f.dir, maxRepositories)
		return
	}
	if len(f.seen) == 1 {
		f.shared = f.listConfig(nil)
	}
	if bare {
		f.examineGitDir(f.guardFolder(top, "."), top)
	}
	if !exists(top, ".git") {
		return
	}
	gitDir := f.guardFolder(top, ".git")
	if target, ok := strings.CutPrefix(f.readLine(gitDir), "gitdir: "); ok {
		gitDir = f.guardFolder(top, target)
	}
	f.examineGitDir(gitDir, top)
	if !exists(top, ".gitmodules") {
		return
	}
	for _, s := range f.readConfig(f.guardFile(top, ".gitmodules")) {
		if !strings.HasPrefix(s.key, "submodule.") || !strings.HasSuffix(s.key, ".path") || !filepath.IsLocal(s.value) {
			continue
		}
		if module := filepath.Join(top, s.value); exists(module, ".git") {
			f.examine(module)
		} else { // git enters it as soon as it has a .git
			f.guardFolder(top, s.value)
		}
	}
}

func (f *finder) examineGitDir(gitDir, top string) {
	common := gitDir
	if target := f.readLine(filepath.Join(gitDir, "commondir")); target != "" {
		common = f.guardFolder(gitDir, target)
	}
	f.guardHooks(common, "hooks")
	files := []string{f.guardFile(common, "config"), f.guardFile(gitDir, "config.worktree")}
	f.guardHooksPaths(f.shared, top)
	for i := 0; i < len(files); i++ {
		if i == maxIncludes {
			f.fail("the git config of %.300q has more than the limit of %d files; include fewer", top, maxIncludes)
			return
		}
		settings := f.readConfig(files[i])
		f.guardHooksPaths(settings, top)
		for _, s := range settings {
			if (s.key == "include.path" || strings.HasPrefix(s.key, "includeif.") && strings.HasSuffix(s.key, ".path")) && s.value != "" {
				files = append(files, f.guardFile(filepath.Dir(files[i]), fromHome(s.value)))
			}
		}
	}
	trees, _ := os.ReadDir(filepath.Join(common, "worktrees"))
	for _, tree := range trees {
		if dotGit := f.readLine(filepath.Join(common, "worktrees", tree.Name(), "gitdir")); filepath.IsAbs(dotGit) {
			f.examine(filepath.Dir(dotGit))
		}
	}
}

func (f *finder) guardHooksPaths(settings []setting, top string) {
	for _, s := range settings {
		if s.key == "core.hookspath" && s.value != "" {
			f.guardHooks(top, fromHome(s.value))
			if filepath.Base(s.value) == "_" { // Husky's, whose hooks run the scripts beside it
				f.guardHooks(top, filepath.Dir(fromHome(s.value)))
			}
		}
	}
}

// guardHooks also guards the scripts to which hooks are links.
func (f *finder) guardHooks(base, path string) {
	dir := f.guardFolder(base, path)
	hooks, _ := os.ReadDir(dir)
	for _, hook := range hooks {
		if hook.Type() == os.ModeSymlink {
			f.guardFile(dir, hook.Name())
		}
	}
}

func fromHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	return path
}

// read returns nothing for what is not a regular file. A box may have put a pipe there.
func (f *finder) read(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, maxFile+1))
	if len(data) > maxFile {
		f.fail("%.300q is larger than the limit of 1 MiB for a file of git's; shorten it", path)
	}
	return data
}

func (f *finder) readLine(path string) string { return strings.TrimRight(string(f.read(path)), "\r\n") }

// setting has its section and name in lower case.
type setting struct{ key, value string }

func (f *finder) readConfig(path string) []setting {
	if content := f.read(path); len(content) > 0 {
		return f.listConfig(content, "--no-includes", "--file", "-")
	}
	return nil
}

// listConfig has git parse a config, outside any repository, where it runs nothing. What git cannot parse it does not
// obey either, and a machine without git runs no hooks.
func (f *finder) listConfig(content []byte, source ...string) (settings []setting) {
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	git := exec.CommandContext(ctx, "git", append([]string{"config", "--null", "--list"}, source...)...)
	git.Dir, git.Stdin, git.Env = "/", bytes.NewReader(content), append(os.Environ(), "GIT_DIR="+os.DevNull)
	output, err := git.Output()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && (!ran || ctx.Err() != nil) && !errors.Is(err, exec.ErrNotFound) {
		f.fail("cannot have git read a config: %w; try again", err)
	}
	for pair := range strings.SplitSeq(string(output), "\x00") {
		key, value, _ := strings.Cut(pair, "\n")
		settings = append(settings, setting{key, value})
	}
	return settings
}
