package skills

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"devgate/internal/link/treecopy"
)

// The limits of the skills that one agent has copied.
const (
	maxBytes   = 32 << 20
	maxEntries = 5000
	maxDepth   = 16
)

var errTooLarge = fmt.Errorf("an agent's skills have at most %d MiB, %d files and %d levels in all", maxBytes>>20, maxEntries, maxDepth)

// Files is a tree that is put together from several.
type Files struct {
	entries []entry
	bytes   int64
}

type entry struct {
	open Opener
	// source is for open, and name is in the tree.
	source, name string
	mode         fs.FileMode
	size         int64
}

// With returns the tree with the folder dir as name. A link becomes what it names.
func (f Files) With(open Opener, dir, name string) (Files, error) {
	f.entries = slices.Clip(f.entries)
	err := f.add(open, dir, name)
	return f, err
}

func (f *Files) add(open Opener, source, name string) error {
	file, info, err := open.read(source)
	if err != nil {
		return err
	}
	_ = file.Close()
	// Any user of the box may be the one who needs it.
	e := entry{open: open, source: source, name: name, mode: 0o644, size: info.Size()}
	switch {
	case info.IsDir():
		e.mode, e.size = fs.ModeDir|0o755, 0
	case !info.Mode().IsRegular():
		return nil
	case info.Mode()&0o111 != 0:
		e.mode = 0o755
	}
	if name != "" {
		f.entries, f.bytes = append(f.entries, e), f.bytes+e.size
	}
	if len(f.entries) > maxEntries || f.bytes > maxBytes || strings.Count(name, "/") > maxDepth {
		return errTooLarge
	}
	if !info.IsDir() {
		return nil
	}
	names, err := open.names(source, maxEntries)
	for _, base := range names {
		if err == nil && base != ".git" && base != "__pycache__" {
			err = f.add(open, path.Join(source, base), path.Join(name, base))
		}
	}
	return err
}

// Digest is the same for trees with the same names, modes and contents.
func (f Files) Digest() ([]byte, error) {
	hash := sha256.New()
	for _, e := range slices.SortedFunc(slices.Values(f.entries), func(a, b entry) int { return strings.Compare(a.name, b.name) }) {
		fmt.Fprintf(hash, "%q %v %d\n", e.name, e.mode, e.size)
		if err := e.copyTo(hash); err != nil {
			return nil, err
		}
	}
	return hash.Sum(nil), nil
}

// Pack writes the tree for treecopy.
func (f Files) Pack(archive *tar.Writer) error {
	for _, e := range append([]entry{{mode: fs.ModeDir | 0o755}}, f.entries...) {
		header := &tar.Header{Name: path.Join(treecopy.Top, e.name), Mode: int64(e.mode.Perm()), Size: e.size}
		if e.mode.IsDir() {
			header.Typeflag = tar.TypeDir
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if err := e.copyTo(archive); err != nil {
			return err
		}
	}
	return nil
}

func (e entry) copyTo(w io.Writer) error {
	if e.size == 0 {
		return nil
	}
	file, _, err := e.open.read(e.source)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(w, file, e.size)
	return err
}
