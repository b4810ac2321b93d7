package sftpfs

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const namesPerReply = 100 // as sshd

// directory is a listing in progress.
type directory struct {
	file    *os.File
	started bool
}

// next returns up to n more names, or statusEOF. The first call needs an n over 2.
func (d *directory) next(n int) ([]string, error) {
	var names []string
	if !d.started {
		d.started = true
		names = []string{".", ".."} // sshd lists them, and Readdirnames does not
	}
	more, err := d.file.Readdirnames(n - len(names))
	names = append(names, more...)
	switch {
	case errors.Is(err, unix.ENOENT): // removed since it was opened
		return nil, statusEOF
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case len(names) == 0:
		return nil, statusEOF
	}
	return names, nil
}

func (s *session) mkdir(r *request) error {
	name, a := r.name(), r.attrs()
	if r.err != nil {
		return r.err
	}
	return s.reply(r, noteIf(unix.Mkdir(name, a.modeOr(0o777)), s.watcher.Placed, name))
}

func (s *session) opendir(r *request) error {
	name := r.name()
	if r.err != nil || s.handles.full() {
		return s.reply(r, statusFailure)
	}
	fd, err := uninterrupted(func() (int, error) {
		return unix.Open(name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	})
	if err != nil {
		return s.reply(r, err)
	}
	return s.replyHandle(r, &handle{fd: fd, dir: &directory{file: os.NewFile(uintptr(fd), "")}})
}

func (s *session) readdir(r *request) error {
	h := s.handles.find(r.bytes())
	if r.err != nil || h == nil || h.dir == nil {
		return s.reply(r, statusFailure)
	}
	b := appendUint32(s.conn.begin(fxpName, r.id), 0)
	now := time.Now()
	var count uint32
	for count == 0 {
		names, err := h.dir.next(namesPerReply)
		if err != nil {
			return s.reply(r, err)
		}
		for _, name := range names {
			var st unix.Stat_t
			if unix.Fstatat(h.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
				continue // gone, or the directory may be read but not searched
			}
			b = appendString(b, name)
			start := len(b)
			b = s.owners.appendLongName(appendUint32(b, 0), name, &st, now)
			setLength(b[start:])
			b = appendAttrs(b, &st)
			count++
		}
	}
	binary.BigEndian.PutUint32(b[headerSize:], count)
	return s.conn.send(b)
}
