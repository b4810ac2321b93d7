// Package sink has writers for output that may be endless, or come from several goroutines. All but Func are safe for concurrent use.
package sink

import (
	"io"
	"sync"
)

// Buffer keeps a bounded part of what is written to it. A write never fails.
type Buffer struct {
	most    int
	keepEnd bool

	mu   sync.Mutex
	kept []byte
	cut  bool
}

// Head returns a buffer that keeps the first bytes.
func Head(most int) *Buffer { return &Buffer{most: most} }

// Tail returns a buffer that keeps the last bytes.
func Tail(most int) *Buffer { return &Buffer{most: most, keepEnd: true} }

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cut = b.cut || len(b.kept)+len(p) > b.most
	if b.keepEnd {
		b.kept = append(b.kept, p[max(0, len(p)-b.most):]...)
		b.kept = b.kept[max(0, len(b.kept)-b.most):]
	} else {
		b.kept = append(b.kept, p[:min(len(p), b.most-len(b.kept))]...)
	}
	return len(p), nil
}

// String returns what is kept.
func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.kept)
}

// Cut tells whether anything was dropped.
func (b *Buffer) Cut() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cut
}

// Locked passes on one write at a time.
type Locked struct {
	mu sync.Mutex
	to io.Writer // nil once detached
}

// Lock returns a Locked that writes to w.
func Lock(w io.Writer) *Locked { return &Locked{to: w} }

func (l *Locked) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.to == nil {
		return 0, io.ErrClosedPipe
	}
	return l.to.Write(p)
}

// Detach waits for a write that is under way, and makes later ones fail.
func (l *Locked) Detach() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.to = nil
}

// Func is a writer that calls a function.
type Func func([]byte) (int, error)

func (f Func) Write(p []byte) (int, error) { return f(p) }
