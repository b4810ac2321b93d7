package transport

import (
	"io"
	"sync"
)

const (
	// bulkPiece is the size of x/crypto/ssh's own buffer. It writes a larger packet as such a piece and the rest.
	bulkPiece = 4096
	batchSize = 256 << 10
)

type batch [batchSize]byte

// batches lets a connection hold large buffers only while it carries bulk.
var batches = sync.Pool{New: func() any { return new(batch) }}

// outbox turns the many writes of a bulk transfer into few, and makes those while the next packets are encrypted.
// A small packet with nothing ahead of it is written at once. It takes one Write at a time.
type outbox struct {
	to io.Writer

	mu      sync.Mutex
	changed sync.Cond
	queued  []byte // nil, or the start of a batch
	sending bool
	err     error
}

func newOutbox(to io.Writer) *outbox {
	o := &outbox{to: to}
	o.changed.L = &o.mu
	return o
}

func (o *outbox) Write(p []byte) (int, error) {
	o.mu.Lock()
	if !o.sending && o.err == nil && len(p) < bulkPiece {
		o.mu.Unlock()
		return o.to.Write(p)
	}
	defer o.mu.Unlock()
	for rest := p; o.err == nil; o.changed.Wait() {
		if o.queued == nil {
			o.queued = batches.Get().(*batch)[:0]
		}
		n := min(len(rest), batchSize-len(o.queued))
		o.queued, rest = append(o.queued, rest[:n]...), rest[n:]
		if !o.sending {
			o.sending = true
			go o.send()
		}
		if len(rest) == 0 {
			return len(p), nil
		}
	}
	return 0, o.err
}

func (o *outbox) send() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.queued != nil && o.err == nil {
		data := o.queued
		o.queued = nil
		o.changed.Broadcast()
		o.mu.Unlock()
		_, err := o.to.Write(data)
		batches.Put((*batch)(data[:batchSize]))
		o.mu.Lock()
		o.err = err
	}
	o.sending = false
	o.changed.Broadcast()
}

// flush waits until all that was queued is written, or has failed.
func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.sending {
		o.changed.Wait()
	}
}
