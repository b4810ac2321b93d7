package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// FrameKind says what a frame holds. A reader skips kinds that it does not know.
type FrameKind byte

// The kinds of frame.
const (
	FrameStdout FrameKind = iota + 1
	FrameStderr
	FrameExit // an Exit
	FrameEnd  // no more output follows
	FrameLane // the rest of stdout is on the lane that was asked for
)

const (
	frameHead = 3
	// maxFrame is two SSH packets, less what makes a frame fit one yamux message.
	maxFrame = 64<<10 - 16
)

// Frame is a buffer for one frame at a time.
type Frame [frameHead + maxFrame]byte

var frames = sync.Pool{New: func() any { return new(Frame) }}

// NewFrame returns a buffer, to be given back with Release.
func NewFrame() *Frame { return frames.Get().(*Frame) }

// Release gives the buffer back.
func (f *Frame) Release() { frames.Put(f) }

// Payload is where the caller puts data before Send.
func (f *Frame) Payload() []byte { return f[frameHead:] }

// Send writes the first n bytes of the payload as a frame, in one write.
func (f *Frame) Send(w io.Writer, kind FrameKind, n int) error {
	f[0] = byte(kind)
	binary.BigEndian.PutUint16(f[1:], uint16(n))
	_, err := w.Write(f[:frameHead+n])
	return err
}

// Receive reads a frame. Its data lasts until the next call.
func (f *Frame) Receive(r io.Reader) (FrameKind, []byte, error) {
	if _, err := io.ReadFull(r, f[:frameHead]); err != nil {
		return 0, nil, err
	}
	n := int(binary.BigEndian.Uint16(f[1:]))
	if n > maxFrame {
		return 0, nil, fmt.Errorf("the box sent a frame of %d bytes", n)
	}
	_, err := io.ReadFull(r, f.Payload()[:n])
	return FrameKind(f[0]), f.Payload()[:n], err
}

// SendEnd writes a FrameEnd.
func SendEnd(w io.Writer) error {
	_, err := w.Write([]byte{byte(FrameEnd), 0, 0})
	return err
}

// SendExit writes a FrameExit.
func SendExit(w io.Writer, exit Exit) error {
	body, err := cbor.Marshal(exit)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint16([]byte{byte(FrameExit)}, uint16(len(body))), body...))
	return err
}

// ParseExit reads the data of a FrameExit.
func ParseExit(data []byte) (Exit, error) {
	var exit Exit
	err := decoder.Unmarshal(data, &exit)
	return exit, err
}
