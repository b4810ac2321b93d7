package treecopy

import (
	"archive/tar"
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"devgate/internal/link/ownership"
)

// The limits of one copy.
const (
	maxBytes   = 1 << 30
	maxEntries = 100_000
	maxDepth   = 64
	maxName    = 1024
	// maxStream leaves room for the entries' headers.
	maxStream = maxBytes + maxEntries*(4<<10)
)

var (
	errTooLarge = fmt.Errorf("one copy has at most 1 GiB, %d entries, %d levels and paths of %d bytes; copy less", maxEntries, maxDepth, maxName)
	errBroken   = errors.New("the copy broke off or is malformed; try again")
)

// Report says what was copied.
type Report struct {
	Files int
	Bytes int64
	// LeftOut counts devices, pipes, sockets and links that lead out of the copy. Example names the first.
	LeftOut int
	Example string
}

// Destination is where a copy goes.
type Destination struct {
	// Folder exists. Name is a clean path in it: one name, or several of which the first does not exist.
	Folder *os.Root
	Name   string
	// Replace lets the copy take the place of anything. Otherwise only a file replaces a file.
	Replace bool
	// Adopt gives the copy to Folder's owner, which takes root.
	Adopt bool
}

// Receive unpacks an archive beside its destination, and moves it there in one step.
func (d Destination) Receive(stream io.Reader) (Report, error) {
	stageName := ".devgate-copy-" + rand.Text()
	if err := d.Folder.Mkdir(stageName, 0o700); err != nil {
		return Report{}, err
	}
	defer func() { _ = d.Folder.RemoveAll(stageName) }()
	stage, err := d.Folder.OpenRoot(stageName + "/.") // "/." fails on a FIFO that has taken its place
	if err != nil {
		return Report{}, err
	}
	defer stage.Close()
	if err := stage.MkdirAll(path.Dir(d.Name), 0o755); err != nil {
		return Report{}, err
	}
	r := receiver{Destination: d, stage: stage, archive: tar.NewReader(bufio.NewReaderSize(io.LimitReader(stream, maxStream), 64<<10))}
	if err := r.unpack(); err != nil {
		return Report{}, err
	}
	first, _, _ := strings.Cut(d.Name, "/")
	if d.Adopt {
		info, err := d.Folder.Stat(".")
		if err != nil {
			return Report{}, err
		}
		uid, gid := ownership.Of(info)
		if err := ownership.Give(stage, first, uid, gid, nil); err != nil {
			return Report{}, err
		}
	}
	if d.Replace {
		_ = d.Folder.Rename(first, stageName+"/"+rand.Text()) // there may be none
	}
	return r.Report, move(stage, d.Folder, first)
}

// move goes by the open folders, whatever has become of their names.
func move(from, to *os.Root, name string) error {
	source, err := from.Open(".")
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := to.Open(".")
	if err != nil {
		return err
	}
	defer target.Close()
	if err := unix.Renameat(int(source.Fd()), name, int(target.Fd()), name); err != nil {
		return &fs.PathError{Op: "cannot make", Path: name, Err: err}
	}
	return nil
}

type receiver struct {
	Destination
	Report
	stage   *os.Root
	archive *tar.Reader
	// open holds the folders from the top down to the newest entry. Nothing is written but straight in one of them.
	open []string
}

func (r *receiver) unpack() error {
	for entries := 0; ; entries++ {
		header, err := r.archive.Next()
		if err != nil {
			return errBroken
		}
		name := strings.TrimSuffix(header.Name, "/")
		depth := strings.Count(name, "/")
		switch {
		case name == endName && entries > 0:
			return nil
		case entries == maxEntries || depth > maxDepth || len(name) > maxName || header.Size > maxBytes-r.Bytes:
			return errTooLarge
		case entries == 0 && name == Top:
			err = r.checkTop(header)
		case depth == 0 || depth > len(r.open) || path.Clean(name) != name || path.Dir(name) != r.open[depth-1]:
			err = errBroken
		}
		if err != nil {
			return err
		}
		if r.open = r.open[:depth]; header.Typeflag == tar.TypeDir {
			r.open = append(r.open, name)
		}
		if err := r.add(strings.TrimPrefix(name, Top), header, depth); err != nil {
			return err
		}
	}
}

// checkTop also has a file keep the mode of the one that it replaces.
func (r *receiver) checkTop(header *tar.Header) error {
	if header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeDir {
		return errors.New("the source is neither a file nor a folder")
	}
	old, err := r.Folder.Lstat(r.Name)
	switch {
	case err != nil || r.Replace:
	case header.Typeflag == tar.TypeReg && old.Mode().IsRegular():
		header.Mode = int64(old.Mode().Perm())
	default:
		return fmt.Errorf("%q exists, and only a file can replace a file; give a new name, or copy single files", r.Name)
	}
	return nil
}

// add makes the entry at below, which is "" or starts with a slash.
func (r *receiver) add(below string, header *tar.Header, depth int) error {
	name, mode := r.Name+below, fs.FileMode(header.Mode&0o755)
	switch {
	case header.Typeflag == tar.TypeDir:
		return r.stage.Mkdir(name, mode|0o700)
	case header.Typeflag == tar.TypeSymlink && staysInside(header.Linkname, depth-1):
		return r.stage.Symlink(header.Linkname, name)
	case header.Typeflag != tar.TypeReg:
		r.LeftOut, r.Example = r.LeftOut+1, cmp.Or(r.Example, below[1:])
		return nil
	}
	file, err := r.stage.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode|0o600)
	if err != nil {
		return err
	}
	r.Files, r.Bytes = r.Files+1, r.Bytes+header.Size
	if _, err = io.Copy(file, r.archive); err == nil && depth == 0 {
		err = file.Sync() // it may replace the only other copy
	}
	return cmp.Or(err, file.Close())
}

// staysInside judges the target of a link that is depth folders below the top. ".." after a name is refused,
// because that name may be another link.
func staysInside(target string, depth int) bool {
	names := slices.DeleteFunc(strings.Split(target, "/"), func(name string) bool { return name == "." || name == "" })
	for ; depth > 0 && len(names) > 0 && names[0] == ".."; depth-- {
		names = names[1:]
	}
	return !path.IsAbs(target) && !slices.Contains(names, "..")
}
