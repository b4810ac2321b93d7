package sftpfs

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// Flags of SSH_FXP_OPEN.
const (
	openRead = 1 << iota
	openWrite
	openAppend
	openCreate
	openTruncate
	openExclusive
)

func openFlags(portable uint32) int {
	flags := unix.O_CLOEXEC | unix.O_NOCTTY
	switch portable & (openRead | openWrite) {
	case openRead | openWrite:
		flags |= unix.O_RDWR
	case openWrite:
		flags |= unix.O_WRONLY
	}
	if portable&openAppend != 0 {
		flags |= unix.O_APPEND
	}
	if portable&openCreate != 0 {
		flags |= unix.O_CREAT
	}
	if portable&openTruncate != 0 {
		flags |= unix.O_TRUNC
	}
	if portable&openExclusive != 0 {
		flags |= unix.O_EXCL
	}
	return flags
}

// uninterrupted repeats a call that one of the Go runtime's signals cut short.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func (s *session) open(r *request) error {
	name, flags, a := r.name(), r.uint32(), r.attrs()
	if r.err != nil || s.handles.full() {
		return s.reply(r, statusFailure)
	}
	if err := s.conn.flush(); err != nil { // a FIFO waits for its other end
		return err
	}
	fd, err := uninterrupted(func() (int, error) { return unix.Open(name, openFlags(flags), a.modeOr(0o666)) })
	if err != nil {
		return s.reply(r, err)
	}
	h := &handle{fd: fd, appends: flags&openAppend != 0, watcher: s.watcher}
	if flags&(openCreate|openTruncate) != 0 {
		h.noteWrite()
	}
	return s.replyHandle(r, h)
}

func (s *session) read(r *request) error {
	h, offset, size := s.handles.file(r.bytes()), r.offset(), min(r.uint32(), maxData)
	if r.err != nil || h == nil {
		return s.reply(r, statusFailure)
	}
	if err := h.seekToRead(offset); err != nil {
		return s.reply(r, err)
	}
	const start = headerSize + lengthSize
	b := s.conn.begin(fxpData, r.id)[:start+size]
	if size > 0 {
		n, err := h.read(b[start:])
		if err != nil {
			return s.reply(r, err)
		}
		b = b[:start+n]
	}
	setLength(b[headerSize:])
	return s.conn.send(b)
}

func (s *session) write(r *request) error {
	h, offset, data := s.handles.file(r.bytes()), r.offset(), r.bytes()
	if r.err != nil || h == nil {
		return s.reply(r, statusFailure)
	}
	if h.appends { // only then can it be a FIFO, which waits for its reader
		if err := s.conn.flush(); err != nil {
			return err
		}
	}
	if err := h.seekToWrite(offset); err != nil {
		return s.reply(r, err)
	}
	return s.reply(r, h.write(data))
}

// seekToRead stands in for pread, which differs from sshd's lseek on devices and at huge offsets.
func (h *handle) seekToRead(offset int64) error {
	_, err := unix.Seek(h.fd, offset, io.SeekStart)
	return err
}

func (h *handle) seekToWrite(offset int64) error {
	if h.appends {
		return nil
	}
	return h.seekToRead(offset)
}

// read reads at least one byte, or fails; statusEOF marks the end of the file.
func (h *handle) read(b []byte) (int, error) {
	n, err := uninterrupted(func() (int, error) { return unix.Read(h.fd, b) })
	if err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, statusEOF
	}
	return n, nil
}

// write writes all of b, or fails. An empty b still reaches the kernel, which checks the open mode.
func (h *handle) write(b []byte) error {
	h.noteWrite()
	for {
		n, err := uninterrupted(func() (int, error) { return unix.Write(h.fd, b) })
		if err != nil || n == len(b) {
			return err
		}
		if n == 0 {
			return statusFailure
		}
		b = b[n:]
	}
}
