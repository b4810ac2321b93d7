package service

import (
	"bytes"
	"context"
	"io"
	"sync"

	"devgate/internal/link/wire"
)

// maxLogFile is the size at which a LogFile starts again, with what is kept in memory.
const maxLogFile = 4 * wire.MaxServiceOutput

// LogFile is a copy of a service's output in the box. Its writes append, and Close removes it.
type LogFile interface {
	io.WriteCloser
	Truncate(size int64) error
	Name() string
}

// log keeps the end of a service's output, over all its runs. A write never fails, so a full disk stops no service.
type log struct {
	// file may be nil.
	file LogFile

	mu       sync.Mutex
	recent   []byte
	total    int64
	fileSize int
	closed   bool
	// grown is closed and replaced at each write.
	grown chan struct{}
}

func newLog(file LogFile) *log { return &log{file: file, grown: make(chan struct{})} }

func (l *log) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(data)
	return len(data), nil
}

// note adds a line of the supervisor's own.
func (l *log) note(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if text = "devgate: " + text + "\n"; len(l.recent) > 0 && !bytes.HasSuffix(l.recent, []byte("\n")) {
		text = "\n" + text
	}
	l.add([]byte(text))
}

func (l *log) add(data []byte) {
	if l.closed {
		return
	}
	l.recent, l.total = append(l.recent, data...), l.total+int64(len(data))
	if len(l.recent) > 2*wire.MaxServiceOutput {
		l.recent = l.recent[:copy(l.recent, l.last(wire.MaxServiceOutput))]
	}
	close(l.grown)
	l.grown = make(chan struct{})
	if l.file == nil {
		return
	}
	if l.fileSize+len(data) > maxLogFile {
		_ = l.file.Truncate(0)
		data, l.fileSize = l.last(wire.MaxServiceOutput), 0
	}
	written, _ := l.file.Write(data)
	l.fileSize += written
}

func (l *log) last(count int64) []byte { return l.recent[max(int64(len(l.recent))-count, 0):] }

// read waits, until ctx ends, for there to be anything after from.
func (l *log) read(ctx context.Context, from int64) wire.ServiceOutput {
	l.mu.Lock()
	defer l.mu.Unlock()
	if grown := l.grown; from >= l.total {
		l.mu.Unlock()
		select {
		case <-grown:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	count := -from
	if from >= 0 {
		count = l.total - from
	}
	return wire.ServiceOutput{Data: bytes.Clone(l.last(min(max(count, 0), wire.MaxServiceOutput))), Next: l.total}
}

func (l *log) fileName() string {
	if l.file == nil {
		return ""
	}
	return l.file.Name()
}

func (l *log) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if close(l.grown); l.file != nil {
		_ = l.file.Close()
	}
}
