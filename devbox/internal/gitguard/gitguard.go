// Package gitguard finds the files in a folder that tell git, run on this machine, which programs to run.
//
// That is all of a git directory, not only its config and hooks. A commondir file in it names another config, and an
// entry in its index makes `git status` enter a nested repository that anyone may have made.
package gitguard

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devgate/internal/config"
	"devgate/internal/link/ownership"
)

const (
	// maxRepositories and maxFolders bound one search.
	maxRepositories, maxFolders = 200, 500_000
	// maxLinks bounds the links on one path, as Linux does.
	maxLinks = 40
)

// caches are the folders in which tools clone and delete repositories as they build. They are known by name, since
// whoever can write a .gitignore could hide a repository behind it.
var caches = []string{"node_modules", "_deps", ".build", ".cache", ".terraform", ".tox", ".venv"}

// Path is a file or folder to keep from being changed or moved.
type Path struct {
	// Name is absolute, and has no links.
	Name string
	// Missing marks a folder that git would look into if it were made.
	Missing bool
}

type finder struct {
	dir    string
	owner  int
	found  map[string]Path
	seen   map[string]bool
	walked int
	// shared is the user's and the system's config, once a repository has been found.
	shared []setting
	err    error
}

// Find returns the paths in dir, which has no links, in order and none within another. It returns dir itself if all
// of that must be kept as it is.
func Find(dir string) ([]Path, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	f := &finder{dir: dir, found: map[string]Path{}, seen: map[string]bool{}}
	f.owner, _ = ownership.Of(info)
	for above := dir; above != filepath.Dir(above); {
		above = filepath.Dir(above)
		f.examine(above)
	}
	f.walk(dir)
	var paths []Path
	for _, name := range slices.Sorted(maps.Keys(f.found)) {
		if !f.isGuarded(filepath.Dir(name)) || name == dir {
			paths = append(paths, f.found[name])
		}
	}
	return paths, f.err
}

func (f *finder) isGuarded(path string) bool {
	for ; len(path) > 1; path = filepath.Dir(path) {
		if _, ok := f.found[path]; ok {
			return true
		}
	}
	return false
}

func (f *finder) fail(format string, arguments ...any) {
	if f.err == nil {
		f.err = fmt.Errorf(format, arguments...)
	}
}

func (f *finder) walk(dir string) {
	if f.walked++; f.walked > maxFolders {
		f.fail("%q has more than the limit of %d folders to search for git repositories; name a smaller folder", f.dir, maxFolders)
	}
	if f.err != nil {
		return
	}
	entries, err := os.ReadDir(dir)
	if err == nil {
		_, err = os.Lstat(dir + "/.")
	}
	// Its owner could have closed it to hide a repository, and can open it again.
	if info, _ := os.Lstat(dir); errors.Is(err, fs.ErrPermission) && info != nil {
		if uid, _ := ownership.Of(info); uid == f.owner {
			f.fail("the gateway cannot search %.300q for git repositories; let its user read and enter that folder", dir)
		}
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".git" || e.Name() == "HEAD" }) {
		f.examine(dir)
	}
	for _, entry := range entries {
		next := filepath.Join(dir, entry.Name())
		if _, guarded := f.found[next]; entry.IsDir() && !guarded && !slices.Contains(caches, entry.Name()) {
			f.walk(next)
		}
	}
}

// guardFile and guardFolder note what a path leads to from base, and return that without links. A link cannot be held in
// place, nor a file be kept from being made, so for those they note the folder.
func (f *finder) guardFile(base, path string) string   { return f.guard(base, path, false) }
func (f *finder) guardFolder(base, path string) string { return f.guard(base, path, true) }

func (f *finder) guard(at, path string, folder bool) string {
	for links := 0; path != "" && links <= maxLinks; {
		if filepath.IsAbs(path) {
			at = "/"
		}
		var name string
		name, path, _ = strings.Cut(strings.TrimLeft(path, "/"), "/")
		path = strings.TrimLeft(path, "/")
		next := filepath.Join(at, name)
		if target, err := os.Readlink(next); err == nil {
			f.note(Path{Name: at})
			path, links = target+"/"+path, links+1
		} else if _, err := os.Lstat(next); err == nil {
			at = next
		} else {
			if folder && errors.Is(err, fs.ErrNotExist) {
				f.note(Path{Name: filepath.Join(next, path), Missing: true})
			} else {
				f.note(Path{Name: at})
			}
			return filepath.Join(next, path)
		}
	}
	if config.Within(f.dir, at) {
		f.note(Path{Name: f.dir})
	}
	f.note(Path{Name: at})
	return at
}

func (f *finder) note(path Path) {
	if config.Within(path.Name, f.dir) {
		f.found[path.Name] = path
	}
}
