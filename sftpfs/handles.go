package sftpfs

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

const (
	maxHandles = 8192
	handleSize = 4
	// reservedDescriptors are left for the standard streams, Go's runtime and the user database.
	reservedDescriptors = 16
)

// handle is an open file or, if dir is set, an open directory.
type handle struct {
	fd      int
	appends bool
	dir     *directory
	watcher Watcher
	// written is the file's name for the watcher, once it has been changed.
	written string
}

func (h *handle) close() error {
	if h.dir != nil {
		return h.dir.file.Close()
	}
	if h.written != "" {
		h.watcher.Wrote(h.written)
	}
	return unix.Close(h.fd)
}

// handleTable numbers handles as sshd does, reusing the one that was closed last.
type handleTable struct {
	limit int
	slots []*handle
	free  []uint32
}

func handleLimit() int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return maxHandles
	}
	return max(1, int(min(limit.Cur, maxHandles+reservedDescriptors))-reservedDescriptors)
}

// full is asked before an open, so that a refused one creates and truncates nothing.
func (t *handleTable) full() bool { return len(t.slots)-len(t.free) >= t.limit }

func (t *handleTable) add(h *handle) uint32 {
	if last := len(t.free) - 1; last >= 0 {
		n := t.free[last]
		t.free, t.slots[n] = t.free[:last], h
		return n
	}
	t.slots = append(t.slots, h)
	return uint32(len(t.slots) - 1)
}

// find returns the handle that the client calls name, or nil.
func (t *handleTable) find(name []byte) *handle {
	if len(name) != handleSize {
		return nil
	}
	if n := binary.BigEndian.Uint32(name); n < uint32(len(t.slots)) {
		return t.slots[n]
	}
	return nil
}

// file is like find, but returns nil for a directory's handle too.
func (t *handleTable) file(name []byte) *handle {
	if h := t.find(name); h != nil && h.dir == nil {
		return h
	}
	return nil
}

func (t *handleTable) close(name []byte) error {
	h := t.find(name)
	if h == nil {
		return statusNoSuchFile
	}
	n := binary.BigEndian.Uint32(name)
	t.slots[n], t.free = nil, append(t.free, n)
	return h.close()
}

func (t *handleTable) closeAll() {
	for _, h := range t.slots {
		if h != nil {
			_ = h.close() // the client is gone
		}
	}
}

func (s *session) replyHandle(r *request, h *handle) error {
	b := appendUint32(s.conn.begin(fxpHandle, r.id), handleSize)
	return s.conn.send(appendUint32(b, s.handles.add(h)))
}

func (s *session) close(r *request) error {
	name := r.bytes()
	if r.err != nil {
		return r.err
	}
	return s.reply(r, s.handles.close(name))
}
