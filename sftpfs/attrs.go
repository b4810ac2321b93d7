package sftpfs

import (
	"cmp"
	"errors"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/sys/unix"
)

// Flags that say which attributes follow.
const (
	attrSize     = 1 << 0
	attrOwner    = 1 << 1
	attrMode     = 1 << 2
	attrTimes    = 1 << 3
	attrExtended = 1 << 31
)

const permissionBits = 0o7777

// attrs are the attributes that a client sent.
type attrs struct {
	has sftp.FileAttrFlags
	sftp.FileStat
}

func (f *fields) attrs() attrs {
	var a attrs
	flags := f.uint32()
	if flags&attrSize != 0 {
		a.has.Size, a.Size = true, f.uint64()
	}
	if flags&attrOwner != 0 {
		a.has.UidGid, a.UID, a.GID = true, f.uint32(), f.uint32()
	}
	if flags&attrMode != 0 {
		a.has.Permissions, a.Mode = true, f.uint32()
	}
	if flags&attrTimes != 0 {
		a.has.Acmodtime, a.Atime, a.Mtime = true, f.uint32(), f.uint32()
	}
	if flags&attrExtended != 0 {
		for n := f.uint32(); n > 0 && f.err == nil; n-- {
			_, _ = f.name(), f.bytes() // sshd knows none either
		}
	}
	return a
}

func (a *attrs) modeOr(fallback uint32) uint32 {
	if a.has.Permissions {
		return a.Mode & permissionBits
	}
	return fallback
}

// setters are the system calls that change one file.
type setters struct {
	size  func(size int64) error
	mode  func(mode uint32) error
	times func(times []unix.Timespec) error
	owner func(uid, gid int) error
}

// apply tries every change, in sshd's order, and returns the last failure.
func (a *attrs) apply(set setters) (last error) {
	note := func(err error) { last = cmp.Or(err, last) }
	if a.has.Size {
		note(set.size(int64(a.Size)))
	}
	if a.has.Permissions {
		note(set.mode(a.Mode & permissionBits))
	}
	if a.has.Acmodtime {
		note(set.times([]unix.Timespec{timespec(a.Atime), timespec(a.Mtime)}))
	}
	if a.has.UidGid {
		note(set.owner(int(a.UID), int(a.GID)))
	}
	return last
}

func timespec(seconds uint32) unix.Timespec {
	return unix.NsecToTimespec(int64(seconds) * int64(time.Second))
}

func setstat(name string, a attrs) error {
	return a.apply(setters{
		size:  func(size int64) error { return unix.Truncate(name, size) },
		mode:  func(mode uint32) error { return unix.Chmod(name, mode) },
		times: func(times []unix.Timespec) error { return unix.UtimesNano(name, times) },
		owner: func(uid, gid int) error { return unix.Chown(name, uid, gid) },
	})
}

func (s *session) fsetstat(r *request) error {
	h, a := s.handles.file(r.bytes()), r.attrs()
	if r.err != nil || h == nil {
		return s.reply(r, statusFailure)
	}
	if a.has.Size {
		h.noteWrite()
	}
	defer s.watcher.SetAttributes(h.name())
	return s.reply(r, a.apply(setters{
		size:  func(size int64) error { return unix.Ftruncate(h.fd, size) },
		mode:  func(mode uint32) error { return unix.Fchmod(h.fd, mode) },
		times: func(times []unix.Timespec) error { return futimens(h.fd, times) },
		owner: func(uid, gid int) error { return unix.Fchown(h.fd, uid, gid) },
	}))
}

func (s *session) lsetstat(r *request) error {
	name, a := r.name(), r.attrs()
	if r.err != nil || a.has.Size {
		return s.reply(r, statusBadMessage)
	}
	defer s.watcher.SetAttributes(name)
	return s.reply(r, a.apply(setters{
		mode: func(mode uint32) error { return lchmod(name, mode) },
		times: func(times []unix.Timespec) error {
			return unix.UtimesNanoAt(unix.AT_FDCWD, name, times, unix.AT_SYMLINK_NOFOLLOW)
		},
		owner: func(uid, gid int) error { return unix.Lchown(name, uid, gid) },
	}))
}

func lchmod(name string, mode uint32) error {
	err := unix.Fchmodat(unix.AT_FDCWD, name, mode, unix.AT_SYMLINK_NOFOLLOW)
	if !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EPERM) {
		return err
	}
	// Linux before 6.6 lacks the call, and older seccomp profiles forbid it.
	var st unix.Stat_t
	if err := unix.Lstat(name, &st); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT == unix.S_IFLNK {
		return unix.EOPNOTSUPP
	}
	return unix.Chmod(name, mode)
}

func (s *session) stat(r *request, follow bool) error {
	name := r.name()
	if r.err != nil {
		return r.err
	}
	flags := unix.AT_SYMLINK_NOFOLLOW
	if follow {
		flags = 0
	}
	var st unix.Stat_t
	if err := unix.Fstatat(unix.AT_FDCWD, name, &st, flags); err != nil {
		return s.reply(r, err)
	}
	return s.conn.send(appendAttrs(s.conn.begin(fxpAttrs, r.id), &st))
}

func (s *session) fstat(r *request) error {
	h := s.handles.file(r.bytes())
	if r.err != nil || h == nil {
		return s.reply(r, statusFailure)
	}
	var st unix.Stat_t
	if err := unix.Fstat(h.fd, &st); err != nil {
		return s.reply(r, err)
	}
	return s.conn.send(appendAttrs(s.conn.begin(fxpAttrs, r.id), &st))
}

func appendAttrs(b []byte, st *unix.Stat_t) []byte {
	b = appendUint32(b, attrSize|attrOwner|attrMode|attrTimes)
	b = appendUint64(b, uint64(st.Size))
	b = appendUint32(appendUint32(b, st.Uid), st.Gid)
	b = appendUint32(b, modeOf(st))
	return appendUint32(appendUint32(b, uint32(st.Atim.Sec)), uint32(st.Mtim.Sec))
}
