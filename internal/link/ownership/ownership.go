// Package ownership changes the owner of trees that a box can write. It never leaves the tree, whatever links that holds.
package ownership

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
)

// keep leaves an id as it is.
const keep = -1

// Of returns a file's user and group.
func Of(info fs.FileInfo) (uid, gid int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

// Give gives name and all below it to a user and a group, except the folders in skip, which are relative to root.
func Give(root *os.Root, name string, uid, gid int, skip []string) error {
	return walk{skip, func(int, int) (int, int) { return uid, gid }}.visit(root, name, name)
}

// HandOver gives a workspace that another user has, and that user's files in it, to a user and a group.
// The workspace itself comes last, so that work cut short is taken up again.
func HandOver(dir string, uid, gid int, skip []string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	oldUID, oldGID := Of(info)
	if oldUID == uid {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// One file that cannot be changed must not lock the user out.
	_ = walk{skip, func(fileUID, fileGID int) (int, int) {
		switch {
		case fileUID != oldUID:
			return keep, keep
		case fileGID != oldGID:
			return uid, keep
		}
		return uid, gid
	}}.visit(root, ".", ".")
	return root.Lchown(".", uid, gid)
}

type walk struct {
	skip   []string
	choose func(uid, gid int) (int, int)
}

// visit goes on after an error, and returns the first. It does not use io/fs, which refuses names that are not UTF-8.
func (w walk) visit(parent *os.Root, name, fullName string) error {
	if slices.Contains(w.skip, fullName) {
		return nil
	}
	info, err := parent.Lstat(name)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = w.visitContent(parent, name, fullName)
	}
	if uid, gid := w.choose(Of(info)); uid != keep {
		return cmp.Or(err, parent.Lchown(name, uid, gid))
	}
	return err
}

func (w walk) visitContent(parent *os.Root, name, fullName string) error {
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	dir, err := root.Open(".")
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	_ = dir.Close()
	for _, child := range names {
		err = cmp.Or(err, w.visit(root, child, path.Join(fullName, child)))
	}
	return err
}
