// Package ignore says which files git would ignore, without git, and in or out of a repository.
package ignore

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"devgate/internal/text"
)

// maxFile is how much of one file of patterns is read.
const maxFile = 1 << 20

// Rules are the patterns that hold in one folder. They never change, so goroutines may share them.
//
// A walk starts with For, asks Ignores about each entry, and calls Enter for each folder that it goes into.
type Rules struct {
	dir string
	// names lead from the top folder to dir.
	names []string
	// files are in rising order of precedence.
	files []file
}

// file is the patterns of a folder that lies depth names below the top.
type file struct {
	depth    int
	patterns []pattern
}

// For returns the rules of dir: its own .gitignore and, in a repository, those above it and .git/info/exclude.
// A folder that is itself ignored starts afresh, since whoever names it wants to see into it.
func For(dir string) *Rules {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	var names []string
	top := dir
	for ; !isRepository(top); top = filepath.Dir(top) {
		if top == filepath.Dir(top) {
			return start(dir)
		}
		names = append(names, filepath.Base(top))
	}
	r := start(top)
	for _, name := range slices.Backward(names) {
		if r.Ignores(name, true) {
			return start(dir)
		}
		r = r.Enter(name)
	}
	return r
}

// Enter returns the rules of the folder with this name. A nested repository has only its own.
func (r *Rules) Enter(name string) *Rules {
	dir := filepath.Join(r.dir, name)
	if isRepository(dir) {
		return start(dir)
	}
	inner := &Rules{dir: dir, names: append(slices.Clip(r.names), name), files: r.files}
	inner.add(filepath.Join(dir, ".gitignore"), syscall.O_NOFOLLOW)
	return inner
}

// Ignores reports whether the entry with this name is left out, as .git always is. A link is no folder.
func (r *Rules) Ignores(name string, isDir bool) bool {
	if name == ".git" {
		return true
	}
	if len(r.files) == 0 {
		return false
	}
	names := append(slices.Clip(r.names), name)
	for _, f := range slices.Backward(r.files) {
		for _, p := range slices.Backward(f.patterns) {
			if p.matches(names[f.depth:], isDir) {
				return !p.negated
			}
		}
	}
	return false
}

func start(dir string) *Rules {
	r := &Rules{dir: dir}
	r.add(filepath.Join(gitFolder(dir), "info", "exclude"), 0)
	r.add(filepath.Join(dir, ".gitignore"), syscall.O_NOFOLLOW)
	return r
}

func (r *Rules) add(path string, flags int) {
	if patterns := parse(read(path, flags)); len(patterns) > 0 {
		r.files = append(slices.Clip(r.files), file{len(r.names), patterns})
	}
}

func isRepository(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

// gitFolder follows the files by which a submodule and a linked worktree point at their repository.
func gitFolder(top string) string {
	follow := func(from, to string) string {
		if to = strings.TrimSpace(to); filepath.IsAbs(to) {
			return to
		}
		return filepath.Join(from, to)
	}
	dir := filepath.Join(top, ".git")
	if target, ok := strings.CutPrefix(read(dir, 0), "gitdir:"); ok {
		dir = follow(top, target)
		dir = follow(dir, read(filepath.Join(dir, "commondir"), 0))
	}
	return dir
}

// read returns nothing for what is not a readable, regular file.
func read(path string, flags int) string {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY|flags, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(text.NewReader(io.LimitReader(f, maxFile)))
	return string(data)
}
