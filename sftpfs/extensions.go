package sftpfs

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"
)

// extensions are those of OpenSSH's PROTOCOL file, in the order in which sshd announces them.
var extensions = [...]struct {
	name, version string
	serve         func(*session, *request) error
}{
	{"posix-rename@openssh.com", "1", (*session).delegateTwoNames},
	{"statvfs@openssh.com", "2", (*session).delegateName},
	{"fstatvfs@openssh.com", "2", (*session).fstatvfs},
	{"hardlink@openssh.com", "1", (*session).delegateTwoNames},
	{"fsync@openssh.com", "1", (*session).fsync},
	{"lsetstat@openssh.com", "1", (*session).lsetstat},
	{"limits@openssh.com", "1", (*session).limits},
	{"expand-path@openssh.com", "1", (*session).expandPath},
	{"copy-data", "1", (*session).copyData},
	{"home-directory", "1", (*session).homeDirectory},
	{"users-groups-by-id@openssh.com", "1", (*session).usersGroupsByID},
}

func (s *session) extended(r *request) error {
	name := r.name()
	for _, e := range extensions {
		if e.name == name {
			return e.serve(s, r)
		}
	}
	return s.reply(r, statusUnsupported)
}

func (s *session) limits(r *request) error {
	b := appendUint64(s.conn.begin(fxpExtendedReply, r.id), maxPacket)
	b = appendUint64(appendUint64(b, maxData), maxData) // read, write
	return s.conn.send(appendUint64(b, uint64(s.handles.limit)))
}

func (s *session) fsync(r *request) error {
	h := s.handles.file(r.bytes())
	if r.err != nil || h == nil {
		return s.reply(r, statusNoSuchFile)
	}
	if err := s.conn.flush(); err != nil {
		return err
	}
	return s.reply(r, unix.Fsync(h.fd))
}

func (s *session) fstatvfs(r *request) error {
	h := s.handles.file(r.bytes())
	if r.err != nil || h == nil {
		return s.reply(r, statusFailure)
	}
	var st unix.Statfs_t
	if err := unix.Fstatfs(h.fd, &st); err != nil {
		return s.reply(r, err)
	}
	vfs := statVFS(&st)
	vfs.ID = r.id
	b, err := vfs.MarshalBinary()
	if err != nil {
		return err
	}
	return s.conn.send(b)
}

func (s *session) copyData(r *request) error {
	from, fromOffset, length := s.handles.file(r.bytes()), r.offset(), r.uint64()
	to, toOffset := s.handles.file(r.bytes()), r.offset()
	// A copy of a file onto its own end would fill the disk.
	if r.err != nil || from == nil || to == nil || sameFile(from, to) {
		return s.reply(r, statusFailure)
	}
	if err := s.conn.flush(); err != nil {
		return err
	}
	err := from.seekToRead(fromOffset)
	if err == nil {
		err = to.seekToWrite(toOffset)
	}
	if err == nil {
		err = copyBytes(to, from, length, s.conn.spare()[:copyChunk])
	}
	return s.reply(r, err)
}

// copyChunk is sshd's. It shows in the result: a source that is too short gives statusEOF only
// if more than one chunk is missing.
const copyChunk = 64 << 10

// copyBytes copies length bytes, or all if length is 0.
func copyBytes(to, from *handle, length uint64, buf []byte) error {
	left := length
	if length == 0 {
		left = math.MaxUint64
	}
	for left > 0 {
		chunk := buf[:min(left, copyChunk)]
		left -= uint64(len(chunk))
		n, err := from.fill(chunk)
		if errors.Is(err, statusEOF) && (length == 0 || left == 0) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := to.write(chunk[:n]); err != nil {
			return err
		}
	}
	return nil
}

// fill is like read, but stops short of len(b) only at the end of the file.
func (h *handle) fill(b []byte) (int, error) {
	filled := 0
	for filled < len(b) {
		n, err := h.read(b[filled:])
		if errors.Is(err, statusEOF) && filled > 0 {
			break
		}
		if err != nil {
			return 0, err
		}
		filled += n
	}
	return filled, nil
}

func sameFile(a, b *handle) bool {
	var sa, sb unix.Stat_t
	return unix.Fstat(a.fd, &sa) == nil && unix.Fstat(b.fd, &sb) == nil && sa.Dev == sb.Dev && sa.Ino == sb.Ino
}
