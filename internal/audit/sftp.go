package audit

import (
	"encoding/binary"
	"log/slog"
	"strconv"
	"sync"
	"unicode/utf8"
)

// The packets of SFTP, version 3, that the audit reads.
const (
	fxpOpen     = 3
	fxpClose    = 4
	fxpWrite    = 6
	fxpSetstat  = 9
	fxpFsetstat = 10
	fxpRemove   = 13
	fxpMkdir    = 14
	fxpRmdir    = 15
	fxpRename   = 18
	fxpSymlink  = 20
	fxpStatus   = 101
	fxpHandle   = 102
	fxpExtended = 200

	// changingFlags are those of an open that can change a file: write, append, create and truncate.
	changingFlags = 0x1e
	// maxHead has room for two of the longest paths that a kernel takes.
	maxHead = 9 << 10
	// maxTracked bounds the requests that wait for a reply, and apart from them the open files.
	maxTracked = 1024
)

// SFTP turns a session's packets into events. It reads them in the gateway, because the box cannot be trusted to
// tell. Requests and Replies may be called at the same time, each by one goroutine.
type SFTP struct {
	events            *slog.Logger
	requests, replies splitter

	mu      sync.Mutex
	pending map[uint32]operation
	// open has the path of each handle.
	open map[string]string
}

type operation struct{ name, path, to string }

// WatchSFTP returns a watcher that writes to events.
func WatchSFTP(events *slog.Logger) *SFTP {
	return &SFTP{events: events, pending: map[uint32]operation{}, open: map[string]string{}}
}

// Requests takes the next bytes that the client sent.
func (s *SFTP) Requests(data []byte) { s.requests.feed(data, s.request) }

// Replies takes the next bytes that the server sent.
func (s *SFTP) Replies(data []byte) { s.replies.feed(data, s.reply) }

// Close records the requests that got no reply.
func (s *SFTP) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, op := range s.pending {
		s.record(op, "unknown")
	}
	s.pending = nil
}

func (s *SFTP) record(op operation, result string) {
	s.events.Info("sftp", "op", op.name, "path", exact(op.path), "to", exact(op.to), "result", result)
}

// exact quotes a name that JSON cannot hold as it is.
func exact(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return strconv.Quote(name)
}

func (s *SFTP) request(kind byte, f fields) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := f.uint32()
	op := s.parse(kind, f)
	// A client that uses an id twice must not be able to pass one request's result off as another's.
	if earlier, reused := s.pending[id]; reused {
		s.record(earlier, "unknown")
		delete(s.pending, id)
	}
	switch {
	case op.name == "":
	case s.pending == nil || len(s.pending) == maxTracked:
		s.record(op, "unknown")
	default:
		s.pending[id] = op
	}
}

// parse returns no operation for a request that changes and downloads nothing.
func (s *SFTP) parse(kind byte, f fields) operation {
	if kind == fxpWrite {
		return operation{} // its open has been recorded
	}
	first := f.text()
	switch kind {
	case fxpOpen:
		if f.uint32()&changingFlags != 0 {
			return operation{name: "write", path: first}
		}
		return operation{name: "download", path: first}
	case fxpClose:
		delete(s.open, first)
	case fxpSetstat:
		return operation{name: "setstat", path: first}
	case fxpFsetstat:
		return operation{name: "setstat", path: s.open[first]}
	case fxpRemove:
		return operation{name: "remove", path: first}
	case fxpMkdir:
		return operation{name: "mkdir", path: first}
	case fxpRmdir:
		return operation{name: "rmdir", path: first}
	case fxpRename:
		return operation{"rename", first, f.text()}
	case fxpSymlink: // OpenSSH has the target first
		return operation{"symlink", f.text(), first}
	case fxpExtended:
		switch second := f.text(); first {
		case "posix-rename@openssh.com":
			return operation{"rename", second, f.text()}
		case "hardlink@openssh.com":
			return operation{"link", f.text(), second}
		case "lsetstat@openssh.com":
			return operation{name: "setstat", path: second}
		case "copy-data":
			f.take(16) // an offset and a length
			return operation{"copy", s.open[second], s.open[f.text()]}
		}
	}
	return operation{}
}

func (s *SFTP) reply(kind byte, f fields) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := f.uint32()
	op, ok := s.pending[id]
	if !ok {
		return
	}
	delete(s.pending, id)
	result := "ok"
	if kind == fxpHandle && len(s.open) < maxTracked {
		s.open[f.text()] = op.path
	} else if kind == fxpStatus && f.uint32() != 0 {
		result = "failed"
	}
	s.record(op, result)
}

// splitter finds the packets in a stream, and keeps no more than the head of each.
type splitter struct {
	head []byte
	// skip is what remains of a packet whose head has been shown.
	skip int64
}

func (s *splitter) feed(data []byte, show func(kind byte, f fields)) {
	const lengthSize, headerSize = 4, 5
	for len(data) > 0 {
		if s.skip > 0 {
			n := min(s.skip, int64(len(data)))
			data, s.skip = data[n:], s.skip-n
			continue
		}
		wanted := lengthSize
		if len(s.head) >= lengthSize {
			wanted += int(min(binary.BigEndian.Uint32(s.head), maxHead))
		}
		n := min(wanted-len(s.head), len(data))
		s.head, data = append(s.head, data[:n]...), data[n:]
		if len(s.head) < lengthSize {
			continue
		}
		if length := int64(binary.BigEndian.Uint32(s.head)); int64(len(s.head)-lengthSize) == min(length, maxHead) {
			if length > 0 {
				show(s.head[lengthSize], s.head[headerSize:])
			}
			s.head, s.skip = s.head[:0], length-min(length, maxHead)
		}
	}
}

// fields is the rest of a packet's head. What is missing reads as zero, or as short.
type fields []byte

func (f *fields) take(n uint32) []byte {
	n = min(n, uint32(len(*f)))
	taken := (*f)[:n]
	*f = (*f)[n:]
	return taken
}

func (f *fields) uint32() uint32 {
	if b := f.take(4); len(b) == 4 {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (f *fields) text() string { return string(f.take(f.uint32())) }
