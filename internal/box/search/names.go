package search

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"devgate/internal/box/ignore"
	"devgate/internal/link/match"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
)

// ownFolder holds what the agent keeps for itself.
const ownFolder = ".devgate"

// join leaves ".." to the kernel, which knows where links lead.
func join(dir, name string) string { return strings.TrimSuffix(dir, "/") + "/" + name }

// List names everything in a folder.
func List(request wire.Search) (string, error) {
	return collect(match.Patience, "the folder is empty", func(r *report) error {
		info, err := os.Stat(request.Path)
		if err != nil {
			return err
		}
		if !info.IsDir() {
			r.add("%s%s", printable.Quote(match.Relative(request.Dir, request.Path)), detail(request.Path, fs.FileInfoToDirEntry(info)))
			return nil
		}
		entries, err := os.ReadDir(request.Path)
		for _, entry := range entries {
			if r.full() {
				break
			}
			r.add("%s%s", printable.Quote(entry.Name()), detail(join(request.Path, entry.Name()), entry))
		}
		return err
	})
}

func detail(path string, entry fs.DirEntry) string {
	if entry.IsDir() {
		return "/"
	}
	if entry.Type() == fs.ModeSymlink {
		target, _ := os.Readlink(path)
		return " -> " + printable.Quote(target)
	}
	if !entry.Type().IsRegular() {
		return " (not a regular file)"
	}
	if info, err := entry.Info(); err == nil {
		return fmt.Sprintf(" (%d bytes)", info.Size())
	}
	return ""
}

// Glob names the files that match a pattern.
func Glob(request wire.Search) (string, error) {
	pattern, err := match.Anchor(request.Pattern)
	if err != nil {
		return "", err
	}
	// The walk starts at the folder that the pattern names, and goes no deeper than it can match.
	base, pattern := doublestar.SplitPattern(pattern)
	root, depth := request.Path, math.MaxInt
	if filepath.IsAbs(base) {
		root = base
	} else if base != "." {
		root = join(root, base)
	}
	if !strings.Contains(pattern, "**") {
		depth = strings.Count(pattern, "/")
	}
	return collect(match.Patience, "no file matches", func(r *report) error {
		return r.walk(root, depth, func(path string, _ fs.DirEntry) {
			if doublestar.MatchUnvalidated(pattern, match.Relative(root, path)) {
				r.add("%s", printable.Quote(match.Relative(request.Dir, path)))
			}
		})
	})
}

// walk visits in order what is neither a folder nor ignored, down to depth folders below root. It follows no links.
func (r *report) walk(root string, depth int, visit func(path string, entry fs.DirEntry)) error {
	var descend func(dir string, rules *ignore.Rules, depth int) error
	descend = func(dir string, rules *ignore.Rules, depth int) error {
		entries, err := os.ReadDir(dir)
		for _, entry := range entries {
			switch name := entry.Name(); {
			case r.full():
				return nil
			case name == ".git" || name == ownFolder:
			case rules.Ignores(name, entry.IsDir()):
				r.count(&r.ignored)
			case !entry.IsDir():
				visit(join(dir, name), entry)
			case depth > 0 && descend(join(dir, name), rules.Enter(name), depth-1) != nil:
				r.count(&r.unreadable)
			}
		}
		return err
	}
	return descend(root, ignore.For(root), depth)
}
