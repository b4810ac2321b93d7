package granted

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"devgate/internal/config"
)

// The limits of one copy. Links can make a small folder expand without end.
const (
	maxEntries = 1_000_000
	maxDepth   = 200
)

// Pack writes the source to a tar archive, under name. A link within the source stays a link, one to elsewhere in
// the grant becomes what it names, and any other is refused. Sockets, pipes and devices are left out.
func (s Source) Pack(archive *tar.Writer, name string) error {
	p := packer{grant: s.grant, archive: archive}
	return p.addResolved(s.Path, name, 0)
}

type packer struct {
	grant   grant
	archive *tar.Writer
	entries int
}

// item is one thing to pack.
type item struct {
	parent *os.Root
	// path is on the gateway, base is in parent, and name is in the archive.
	path, base, name string
	// inTree is its path from the folder within which links stay links.
	inTree string
	depth  int
}

func (p *packer) addResolved(source, name string, depth int) error {
	parent, base, err := p.grant.openParent(source)
	if err != nil {
		return err
	}
	defer parent.Close()
	return p.add(item{parent: parent, path: source, base: base, name: name, inTree: ".", depth: depth})
}

func (p *packer) add(it item) error {
	if p.entries++; p.entries > maxEntries || it.depth > maxDepth {
		return fmt.Errorf("at %q the copy passes the limit of %d files or %d levels; look for a link to a folder above itself, or use a bind",
			it.path, maxEntries, maxDepth)
	}
	info, err := it.parent.Lstat(it.base)
	if err != nil {
		return unreadable(it.path, err)
	}
	header := &tar.Header{Name: it.name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch info.Mode().Type() {
	case 0:
		return p.addFile(it, info, header)
	case fs.ModeDir:
		return p.addFolder(it, header)
	case fs.ModeSymlink:
		return p.addLink(it, header)
	}
	return nil
}

func (p *packer) addFile(it item, info fs.FileInfo, header *tar.Header) error {
	file, err := it.parent.OpenFile(it.base, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return unreadable(it.path, err)
	}
	defer file.Close()
	if opened, err := file.Stat(); err != nil || !os.SameFile(info, opened) {
		return unreadable(it.path, errChanged)
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	n, err := io.Copy(p.archive, io.LimitReader(file, header.Size))
	if err == nil && n < header.Size {
		return unreadable(it.path, errChanged)
	}
	return err
}

func (p *packer) addFolder(it item, header *tar.Header) error {
	root, err := openFolder(it.parent, it.base)
	if err != nil {
		return unreadable(it.path, err)
	}
	defer root.Close()
	dir, err := root.Open(".")
	if err != nil {
		return unreadable(it.path, err)
	}
	names, err := dir.Readdirnames(0)
	_ = dir.Close()
	if err != nil {
		return unreadable(it.path, err)
	}
	header.Typeflag, header.Name = tar.TypeDir, it.name+"/"
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		err := p.add(item{
			parent: root, path: filepath.Join(it.path, name), base: name, name: path.Join(it.name, name),
			inTree: path.Join(it.inTree, name), depth: it.depth + 1,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addLink(it item, header *tar.Header) error {
	target, err := it.parent.Readlink(it.base)
	if err != nil {
		return unreadable(it.path, err)
	}
	if it.inTree != "." && !path.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(it.inTree), target)) {
		header.Typeflag, header.Linkname = tar.TypeSymlink, target
		return p.archive.WriteHeader(header)
	}
	resolved, err := p.grant.resolve(it.path)
	if err != nil {
		return err
	}
	if config.Within(it.path, resolved) {
		return fmt.Errorf("the link %q leads to a folder above itself, so the copy would have no end; remove it", it.path)
	}
	return p.addResolved(resolved, it.name, it.depth+1)
}
