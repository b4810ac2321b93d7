package granted

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devgate/devbox/internal/gitguard"
	"devgate/internal/config"
	"devgate/internal/link/treecopy"
)

// maxListed bounds the entries that List reads of a folder.
const maxListed = 10_000

// locate returns the grant that holds an absolute path, and the path from the grant's real place on.
func (f Folders) locate(owner, path string, write bool) (grant, string, error) {
	path = filepath.Clean(path)
	given, ok := f.Grants.For(owner).Holding(path)
	switch {
	case !ok:
		return grant{}, "", outsideGrants(path)
	case write && !given.Write:
		return grant{}, "", fmt.Errorf("the grant %q is read-only; the gateway's operator can give it `write: true`", given.Path)
	}
	g := f.open(given)
	return g, filepath.Join(g.dir, strings.TrimPrefix(path, given.Path)), nil
}

// openResolved opens a folder whose path has no links.
func (g grant) openResolved(path string) (*os.Root, error) {
	parent, name, err := g.openParent(path)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	root, err := openFolder(parent, name)
	return root, unreadable(path, err)
}

// List describes a file, or what is in a folder, in order of name. more means that it has left some out.
func (f Folders) List(owner, path string) (found []fs.FileInfo, more bool, err error) {
	g, path, err := f.locate(owner, path, false)
	if err == nil {
		path, err = g.follow(path)
	}
	if err != nil {
		return nil, false, err
	}
	parent, name, err := g.openParent(path)
	if err != nil {
		return nil, false, err
	}
	defer parent.Close()
	if info, err := parent.Lstat(name); err == nil && !info.IsDir() {
		return []fs.FileInfo{info}, false, nil
	}
	root, err := openFolder(parent, name)
	if err != nil {
		return nil, false, unreadable(path, err)
	}
	defer root.Close()
	dir, err := root.Open(".")
	if err != nil {
		return nil, false, unreadable(path, err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(maxListed)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, unreadable(path, err)
	}
	slices.Sort(names)
	for _, name := range names {
		if info, err := root.Lstat(name); err == nil && !slices.Contains(g.private, filepath.Join(path, name)) {
			found = append(found, info)
		}
	}
	return found, len(names) == maxListed, nil
}

// Place returns where a copy to path goes, and its path without links. If path is a folder and inside is not empty,
// it goes there under that name. The caller closes the destination's Folder.
func (f Folders) Place(owner, path, inside string) (treecopy.Destination, string, error) {
	var none treecopy.Destination
	g, path, err := f.locate(owner, path, true)
	if err != nil {
		return none, "", err
	}
	// dir is as much of the path as is folders already.
	dir, rest := g.dir, strings.FieldsFunc(path[len(g.dir):], func(r rune) bool { return r == '/' })
	for ; len(rest) > 0; rest = rest[1:] {
		next := filepath.Join(dir, rest[0])
		if _, err := os.Lstat(next); errors.Is(err, fs.ErrNotExist) {
			break
		}
		if next, err = g.follow(next); err != nil {
			return none, "", err
		}
		if info, err := os.Lstat(next); len(rest) == 1 && (err != nil || !info.IsDir()) {
			break
		}
		dir = next
	}
	name := strings.Join(rest, "/")
	if name == "" {
		if name = inside; !filepath.IsLocal(name) || name == "." || strings.Contains(name, "/") {
			return none, "", fmt.Errorf("%q exists; give a new name, or end it with / to copy into it", path)
		}
	}
	path = filepath.Join(dir, name)
	if err := cmp.Or(g.checkApart(path), g.checkNotGits(path)); err != nil {
		return none, "", err
	}
	folder, err := g.openResolved(dir)
	return treecopy.Destination{Folder: folder, Name: name, Adopt: os.Geteuid() == 0}, path, err
}

// checkNotGits refuses a destination from which git on this machine would take orders.
func (g grant) checkNotGits(path string) error {
	guarded, err := gitguard.Find(g.dir)
	if strings.Contains(strings.ToLower(path)+"/", "/.git/") ||
		slices.ContainsFunc(guarded, func(p gitguard.Path) bool { return config.Within(path, p.Name) || config.Within(p.Name, path) }) {
		return fmt.Errorf("%q holds, or is part of, the hooks or config of a git repository, which no box may change; copy to another place", path)
	}
	return err
}
