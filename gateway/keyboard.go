package gateway

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
)

const (
	ctrlC = 3
	ctrlD = 4
	// typeAhead is how many bytes may wait for a command, with Ctrl-C still seen behind them.
	typeAhead = 1 << 20
)

// keyboard is the input of a gateway command that has a terminal. The client's terminal is then in raw mode,
// and there is no line discipline to turn Ctrl-C into an interrupt or Ctrl-D into the end of input.
type keyboard struct {
	ctx context.Context
	// typed holds all that waits, as one piece.
	typed  chan []byte
	taken  atomic.Bool
	unread []byte
}

func newKeyboard(ctx context.Context) *keyboard {
	return &keyboard{ctx: ctx, typed: make(chan []byte, 1)}
}

func (k *keyboard) watch(input io.Reader, interrupt func()) {
	defer close(k.typed)
	buffer := make([]byte, 4096)
	for sent := 0; ; {
		n, err := input.Read(buffer)
		if err != nil {
			return
		}
		if !k.taken.Load() && bytes.IndexByte(buffer[:n], ctrlC) >= 0 {
			interrupt()
		}
		var keys []byte
		if sent < typeAhead {
			select {
			case keys = <-k.typed:
			default:
			}
		}
		keys = append(keys, buffer[:n]...)
		select {
		case k.typed <- keys:
			sent = len(keys)
		case <-k.ctx.Done():
			return
		}
	}
}

func (k *keyboard) Read(p []byte) (int, error) {
	for len(k.unread) == 0 {
		var open bool
		select {
		case k.unread, open = <-k.typed:
			if !open {
				return 0, io.EOF
			}
		case <-k.ctx.Done():
			return 0, context.Cause(k.ctx)
		}
	}
	n := copy(p, k.unread)
	k.unread = k.unread[n:]
	return n, nil
}

// take returns the keys as they are typed, Ctrl-C among them.
func (k *keyboard) take() io.Reader {
	k.taken.Store(true)
	return k
}

// lines returns the input as text: Enter ends a line, and Ctrl-D the text.
func (k *keyboard) lines() io.Reader { return &lineReader{keys: k} }

type lineReader struct {
	keys  io.Reader
	ended bool
}

func (l *lineReader) Read(p []byte) (int, error) {
	if l.ended {
		return 0, io.EOF
	}
	n, err := l.keys.Read(p)
	for i, key := range p[:n] {
		switch key {
		case '\r':
			p[i] = '\n'
		case ctrlD:
			l.ended = true
			return i, nil
		}
	}
	return n, err
}
