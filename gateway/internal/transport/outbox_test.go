package transport

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

func TestASocketKeepsBytesInOrderWhateverTheirPieces(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	sent := make([]byte, 8<<20)
	_, _ = source.Read(sent)
	sizes := []int{1, 40, bulkPiece - 1, bulkPiece, bulkPiece + 1, 32 << 10, batchSize, batchSize + 1, 3 * batchSize}
	near, far := net.Pipe()
	writer, reader := NewSocket(near), NewSocket(far)
	reader.EndHandshake()
	go func() {
		defer near.Close()
		random := rand.New(rand.NewPCG(1, 2))
		for rest := sent; len(rest) > 0; {
			piece := rest[:min(len(rest), sizes[random.IntN(len(sizes))])]
			if n, err := writer.Write(piece); n != len(piece) || err != nil {
				t.Errorf("wrote %d of %d bytes: %v", n, len(piece), err)
			}
			rest = rest[len(piece):]
		}
		writer.outbox.flush()
	}()
	var received []byte
	for random := rand.New(source); ; {
		piece := make([]byte, sizes[random.IntN(len(sizes))])
		n, err := reader.Read(piece)
		if received = append(received, piece[:n]...); err != nil {
			break
		}
	}
	if !bytes.Equal(received, sent) {
		t.Errorf("the %d bytes that came differ from the %d that were sent", len(received), len(sent))
	}
}

func TestAnOutboxHoldsLittleForAPeerThatDoesNotReadAndThenFails(t *testing.T) {
	near, far := net.Pipe()
	o := newOutbox(near)
	go func() {
		_, _ = far.Read(make([]byte, 1))
		_ = far.Close()
	}()
	var err error
	taken := 0
	for ; err == nil && taken <= 2*batchSize; taken += bulkPiece {
		_, err = o.Write(make([]byte, bulkPiece))
	}
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("after %d bytes the error is %v", taken, err)
	}
	if _, err := o.Write([]byte{0}); err == nil {
		t.Error("a small write went past the failure")
	}
}
