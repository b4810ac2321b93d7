// Package wire is the protocol between the gateway and the guest in a box.
//
// The guest opens a link with a Hello. After that the link is a yamux session in which only the gateway
// opens streams. Each stream starts with a request and a reply, and some then carry data.
//
// Messages are CBOR, because commands, paths and variables need not be UTF-8. Their keys are the Go field
// names. A gateway must work with an older guest that is still running, so fields and operations are
// added, never renamed or given a new meaning.
package wire

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/fxamacker/cbor/v2"
)

// maxMessage bounds what either side will read as one message.
const maxMessage = 4 << 20

var decoder = func() cbor.DecMode {
	mode, err := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode()
	if err != nil {
		panic(err)
	}
	return mode
}()

// Send writes v as one message, in one write.
func Send(w io.Writer, v any) error {
	body, err := cbor.Marshal(v)
	if err != nil {
		return err
	}
	if len(body) > maxMessage {
		return fmt.Errorf("a message of %d bytes is over the link's limit of %d", len(body), maxMessage)
	}
	message := binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(body)), uint32(len(body)))
	_, err = w.Write(append(message, body...))
	return err
}

// Receive reads one message into v, and no byte beyond it.
func Receive(r io.Reader, v any) error {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > maxMessage {
		return fmt.Errorf("a message of %d bytes is over the link's limit of %d", size, maxMessage)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return decoder.Unmarshal(body, v)
}

type request struct {
	Op   string
	User string // who acts; empty for the box's own user
	Body cbor.RawMessage
}

type reply struct {
	Error *Error
	Body  cbor.RawMessage
}
