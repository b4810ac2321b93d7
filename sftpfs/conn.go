package sftpfs

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// bulkSize is the amount that is worth a write of its own, and that marks a bulk transfer.
const bulkSize = 32 << 10

// conn frames packets. Requests are decoded, and replies built, in place in two buffers that last
// for the session, so a file's data is copied only by the kernel.
type conn struct {
	in       *bufio.Reader
	source   io.Reader
	consumed int // the size of the packet that next returned last

	out      io.Writer
	pending  []byte // replies that are not written yet
	writeErr error

	grewIn, grewOut bool
}

func newConn(in io.Reader, out io.Writer) *conn {
	return &conn{
		in:      bufio.NewReaderSize(in, lengthSize+maxPacket),
		source:  in,
		out:     out,
		pending: make([]byte, 0, bulkSize+lengthSize+maxPacket),
	}
}

// next returns the next packet, with its length and at least a type. It returns io.EOF only
// between packets.
func (c *conn) next() ([]byte, error) {
	if _, err := c.in.Discard(c.consumed); err != nil {
		return nil, err
	}
	b, err := c.peek(lengthSize)
	if err != nil {
		return nil, err
	}
	n := binary.BigEndian.Uint32(b)
	if n == 0 || n > maxPacket {
		return nil, fmt.Errorf("a packet of %d bytes; the size must be from 1 to %d", n, maxPacket)
	}
	if n >= bulkSize && !c.grewIn {
		c.grewIn = true
		growBuffer(c.source)
	}
	c.consumed = lengthSize + int(n)
	return c.peek(c.consumed)
}

// peek waits for n bytes. The client may be waiting too, so the replies go out first.
func (c *conn) peek(n int) ([]byte, error) {
	if c.in.Buffered() < n {
		if err := c.flush(); err != nil {
			return nil, err
		}
	}
	b, err := c.in.Peek(n)
	if errors.Is(err, io.EOF) && len(b) > 0 {
		err = fmt.Errorf("the input ends in the middle of a packet: %w", io.ErrUnexpectedEOF)
	}
	return b, err
}

// spare returns an empty slice with room for a packet. A reply built there is sent without a copy.
func (c *conn) spare() []byte { return c.pending[len(c.pending):] }

// begin starts a reply in the spare room. The caller appends the fields and calls send, or drops it.
func (c *conn) begin(kind byte, id uint32) []byte {
	return appendUint32(append(c.spare(), 0, 0, 0, 0, kind), id)
}

// send queues a reply.
func (c *conn) send(reply []byte) error {
	setLength(reply)
	if inPlace := &reply[0] == &c.spare()[:1][0]; inPlace {
		c.pending = c.pending[:len(c.pending)+len(reply)]
	} else {
		c.pending = append(c.pending, reply...)
	}
	if len(c.pending) < bulkSize {
		return nil
	}
	if !c.grewOut {
		c.grewOut = true
		growBuffer(c.out)
	}
	return c.flush()
}

// flush writes the queued replies. A handler calls it before anything that may block for long.
func (c *conn) flush() error {
	if len(c.pending) > 0 && c.writeErr == nil {
		if _, err := c.out.Write(c.pending); err != nil {
			c.writeErr = fmt.Errorf("writing a reply: %w", err)
		}
	}
	c.pending = c.pending[:0]
	return c.writeErr
}
