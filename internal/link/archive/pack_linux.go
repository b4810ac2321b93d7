package archive

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const openFolder = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// leastScanned spares most files the second reading that scanExtents costs.
const leastScanned = 1 << 20

// hidesHoles tells whether the kernel shows every file as full, as gVisor does, by asking it about one that is all hole.
var hidesHoles = sync.OnceValue(func() bool {
	fd, err := unix.MemfdCreate("hole", unix.MFD_CLOEXEC)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if unix.Ftruncate(fd, leastScanned) != nil {
		return false
	}
	_, err = unix.Seek(fd, 0, unix.SEEK_DATA)
	return !errors.Is(err, unix.ENXIO)
})

// Pack writes the folder top as an archive. Others may change the folder meanwhile: it follows no link, and leaves
// out what vanishes.
func Pack(w io.Writer, top string, options Options) error {
	if options.isBound(Top) {
		return errors.New("this box's whole workspace is a bind, and binds are left out of snapshots and forks; copy it with rsync")
	}
	fd, err := unix.Open(top, openFolder, 0)
	if err != nil {
		return unreadable(Top, err)
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return unreadable(Top, err)
	}
	p := &packer{Options: options, out: NewWriter(w, Unlimited), linked: map[inode]string{}, listing: make([]byte, 32<<10)}
	e := describe(Folder, Top, &info)
	e.Owner = options.User
	if err := p.folder(fd, e, ""); err != nil {
		return err
	}
	if p.changed > 0 {
		p.Notify(fmt.Sprintf("%s changed while being read, so the copy may be torn; stop the box first for a still one",
			some(p.firstChanged, p.changed)))
	}
	return p.out.Close()
}

// some names the first of count files.
func some(first string, count int) string {
	if count == 1 {
		return fmt.Sprintf("%.200q", first)
	}
	return fmt.Sprintf("%.200q and %d more", first, count-1)
}

type packer struct {
	Options
	out *Writer
	// linked has the first name of each file that has more.
	linked       map[inode]string
	listing      []byte
	changed      int
	firstChanged string
}

// inode has more than the number, which a new file can take over from one that has vanished.
type inode struct {
	device, number uint64
	size           int64
	time           unix.Timespec
}

func identify(info *unix.Stat_t) inode { return inode{info.Dev, info.Ino, info.Size, info.Mtim} }

func describe(kind Kind, name string, info *unix.Stat_t) *Entry {
	return &Entry{
		Kind: kind, Name: name, Mode: info.Mode & 0o7777, Owner: Owner{int(info.Uid), int(info.Gid)},
		Time: time.Unix(info.Mtim.Unix()),
	}
}

// errReplaced means that a name stands for another type of file than a moment ago.
var errReplaced = errors.New("replaced")

// unreadable explains a failure to read name. That it has vanished is none.
func unreadable(name string, err error) error {
	switch {
	case errors.Is(err, unix.ENOENT) && name != Top:
		return nil
	case errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ENXIO):
		return errReplaced
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("the box's user may not read %.200q; allow that with chmod, or add it to snapshot_exclude", name)
	}
	return fmt.Errorf("cannot read %.200q: %w", name, err)
}

func (p *packer) noteChange(name string) {
	if p.changed++; p.changed == 1 {
		p.firstChanged = name
	}
}

// folder adds an open folder and all in it, whose names start with prefix.
func (p *packer) folder(fd int, e *Entry, prefix string) error {
	if err := p.out.Add(e, nil); err != nil {
		return err
	}
	names, err := Names(fd, p.listing)
	if err != nil {
		return unreadable(e.Name, err)
	}
	for _, base := range names {
		name := prefix + base
		if p.isBound(name) || p.isExcluded(name) {
			continue
		}
		err := errReplaced
		for try := 0; try < 3 && errors.Is(err, errReplaced); try++ {
			err = p.add(fd, base, name)
		}
		if errors.Is(err, errReplaced) {
			p.noteChange(name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Names returns the names in an open folder, in order. A name that is made anew meanwhile is listed once.
func Names(fd int, buffer []byte) ([]string, error) {
	var names []string
	for {
		n, err := unix.ReadDirent(fd, buffer)
		if err != nil || n == 0 {
			slices.Sort(names)
			return slices.Compact(names), err
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
}

func (p *packer) add(parent int, base, name string) error {
	var info unix.Stat_t
	if err := unix.Fstatat(parent, base, &info, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return unreadable(name, err)
	}
	if first, ok := p.linked[identify(&info)]; ok {
		e := describe(HardLink, name, &info)
		e.Link = first
		return p.out.Add(e, nil)
	}
	switch info.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		fd, err := unix.Openat(parent, base, openFolder, 0)
		if err != nil {
			return unreadable(name, err)
		}
		defer unix.Close(fd)
		return p.folder(fd, describe(Folder, name, &info), name+"/")
	case unix.S_IFREG:
		return p.file(parent, base, name)
	case unix.S_IFLNK:
		n, err := unix.Readlinkat(parent, base, p.listing)
		if errors.Is(err, unix.EINVAL) {
			return errReplaced
		} else if err != nil {
			return unreadable(name, err)
		}
		e := describe(Symlink, name, &info)
		e.Link = string(p.listing[:n])
		return p.leaf(e, &info, nil)
	case unix.S_IFIFO:
		return p.leaf(describe(FIFO, name, &info), &info, nil)
	case unix.S_IFCHR, unix.S_IFBLK:
		p.Notify(fmt.Sprintf("%.200q is a device, and is left out", name))
	}
	return nil // a socket means nothing without its process
}

func (p *packer) leaf(e *Entry, info *unix.Stat_t, content io.Reader) error {
	if info.Nlink > 1 {
		p.linked[identify(info)] = e.Name
	}
	return p.out.Add(e, content)
}

func (p *packer) file(parent int, base, name string) error {
	// Without O_NONBLOCK, a FIFO that has taken the name would never open.
	fd, err := unix.Openat(parent, base, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return unreadable(name, err)
	}
	defer unix.Close(fd)
	var before, after unix.Stat_t
	if err := unix.Fstat(fd, &before); err != nil {
		return unreadable(name, err)
	}
	if before.Mode&unix.S_IFMT != unix.S_IFREG {
		return errReplaced
	}
	e := describe(File, name, &before)
	if e.Size = before.Size; before.Blocks*512 < before.Size {
		e.Extents = FindExtents(fd, e.Size)
	}
	if e.Extents == nil && e.Size >= leastScanned && hidesHoles() {
		e.Extents = scanExtents(fd, e.Size)
	}
	if err := p.leaf(e, &before, Content(fd, e)); err != nil {
		return fmt.Errorf("cannot pack %.200q: %w", name, err)
	}
	if unix.Fstat(fd, &after) != nil || identify(&after) != identify(&before) {
		p.noteChange(name)
	}
	return nil
}
