// Package granted opens the gateway's files for boxes, as far as the grants allow.
//
// A box may be writing the very folder that is read. So a path is resolved and judged once, and then opened a
// name at a time without following any link.
package granted

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devgate/internal/config"
)

// Folders is what the gateway has to give.
type Folders struct {
	Grants config.Grants
	// Private lists paths that no box gets, whatever the grants say.
	Private []string
}

// Source is a file or folder that an owner may be given.
type Source struct {
	// Path has no links.
	Path string
	Info fs.FileInfo
	// Write means that its grant lets boxes write.
	Write bool
	// Exposed means that a box could put a link in its place.
	Exposed bool

	grant grant
}

// grant is one grant, with its links resolved.
type grant struct {
	dir     string
	private []string
}

// Find returns what an owner gets for a copy or a bind. Its errors name the path as it was written.
func (f Folders) Find(owner string, entry config.Entry) (Source, error) {
	given, ok := f.Grants.For(owner).Holding(entry.Source())
	if !ok {
		return Source{}, outsideGrants(entry.Written())
	}
	source, err := f.find(given, entry.Source())
	if err != nil && entry.Written() != entry.Source() {
		err = fmt.Errorf("%.300q: %w", entry.Written(), err)
	}
	return source, err
}

func outsideGrants(path string) error {
	return fmt.Errorf("%.300q is outside your grants; `templates` lists their full paths, and the gateway's operator can add one", path)
}

func (f Folders) open(given config.Grant) grant {
	g := grant{dir: config.RealPath(given.Path)}
	for _, private := range f.Private {
		if private != "" {
			g.private = append(g.private, config.RealPath(private))
		}
	}
	return g
}

func (f Folders) find(given config.Grant, path string) (Source, error) {
	g := f.open(given)
	resolved, err := g.resolve(filepath.Join(g.dir, strings.TrimPrefix(path, given.Path)))
	if err != nil {
		return Source{}, err
	}
	parent, name, err := g.openParent(resolved)
	if err != nil {
		return Source{}, err
	}
	defer parent.Close()
	info, err := parent.Lstat(name)
	if err != nil {
		return Source{}, unreadable(resolved, err)
	}
	exposed := slices.ContainsFunc(f.Grants, func(other config.Grant) bool {
		return other.Write && config.Within(filepath.Dir(resolved), config.RealPath(other.Path))
	})
	return Source{Path: resolved, Info: info, Write: given.Write, Exposed: exposed, grant: g}, nil
}

// resolve returns a path of the grant without links, if all below it may be given.
func (g grant) resolve(path string) (string, error) {
	resolved, err := g.follow(path)
	if err != nil {
		return "", err
	}
	return resolved, g.checkApart(resolved)
}

// follow returns a path of the grant without links. It goes a name at a time, so that its answer tells nothing
// of what exists beyond a link that leaves the grant, or in a private folder.
func (g grant) follow(path string) (string, error) {
	resolved := g.dir
	for name := range strings.SplitSeq(strings.TrimPrefix(path, g.dir), "/") {
		next := filepath.Join(resolved, name)
		if _, err := os.Lstat(next); err != nil {
			return "", unreadable(next, err)
		}
		var err error
		if resolved, err = filepath.EvalSymlinks(next); err != nil || !config.Within(resolved, g.dir) {
			return "", fmt.Errorf("the link %q leaves its grant, or leads nowhere; remove it, or put what it names in its place", next)
		}
		if slices.ContainsFunc(g.private, func(private string) bool { return config.Within(resolved, private) }) {
			return "", g.checkApart(resolved)
		}
	}
	return resolved, nil
}

// checkApart refuses a path without links that holds something private, or lies in it.
func (g grant) checkApart(path string) error {
	for _, private := range g.private {
		if config.Within(private, path) || config.Within(path, private) {
			return fmt.Errorf("%q overlaps the gateway's own %q, which no box is given; keep the two apart", path, private)
		}
	}
	return nil
}

// openParent returns the folder that holds a resolved path, and its name there.
func (g grant) openParent(path string) (*os.Root, string, error) {
	if path == g.dir {
		root, err := os.OpenRoot(filepath.Dir(path))
		if err == nil {
			return root, filepath.Base(path), nil
		}
		// The folder above need not be readable.
		root, err = os.OpenRoot(path)
		return root, ".", unreadable(path, err)
	}
	root, err := os.OpenRoot(g.dir)
	names := strings.Split(strings.TrimPrefix(path[len(g.dir):], "/"), "/")
	for _, name := range names[:len(names)-1] {
		if err != nil {
			break
		}
		parent := root
		root, err = openFolder(parent, name)
		_ = parent.Close()
	}
	return root, names[len(names)-1], unreadable(path, err)
}

var errChanged = errors.New("it changed while it was read")

// openFolder opens a folder that is no link.
func openFolder(parent *os.Root, name string) (*os.Root, error) {
	before, err := parent.Lstat(name)
	if err != nil {
		return nil, err
	}
	// With "/.", a FIFO that takes the folder's place fails, and is not waited for.
	root, err := parent.OpenRoot(name + "/.")
	if err != nil {
		return nil, err
	}
	if opened, err := root.Stat("."); err != nil || !os.SameFile(before, opened) {
		_ = root.Close()
		return nil, errChanged
	}
	return root, nil
}

func unreadable(path string, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("the gateway cannot read %q: %s", path, err.Error())
}
