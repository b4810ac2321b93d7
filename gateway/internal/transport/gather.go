package transport

import (
	"io"
	"time"

	"devgate/internal/link/wire"
)

const (
	// gatherTime is how long an upload's packets may collect, and trial how many bytes pass between tries of whether they do.
	gatherTime = 250 * time.Microsecond
	trial      = 8 << 20
	// maxVain is how many pauses in a row may be in vain, as when a fast client is preempted.
	maxVain = 4
)

// A gatherer reads a fast upload in few large pieces. Each piece costs a window adjustment, and wakes the gateway, the guest
// and the command. It gives up on a client that is slow or waits for replies, which a pause would only delay.
type gatherer struct {
	// total counts all bytes, and since those after it last gave up.
	total, since int64
	last, vain   int
}

func (g *gatherer) read(receive func([]byte) (int, error), into []byte) (int, error) {
	pause := g.since >= trial && g.last < len(into)/2
	if pause {
		time.Sleep(gatherTime)
	}
	n, err := receive(into)
	g.total, g.since, g.last = g.total+int64(n), g.since+int64(n), n
	if n > len(into)/4 {
		g.vain = 0
	} else if pause {
		if g.vain++; g.vain == maxVain {
			g.since, g.vain = 0, 0
		}
	}
	return n, err
}

// Upload copies from a client, with a larger buffer once there is much.
func Upload(to io.Writer, from io.Reader) error {
	frame := wire.NewFrame()
	n, err := io.CopyBuffer(to, io.LimitReader(from, trial), frame.Payload())
	if frame.Release(); err != nil || n < trial {
		return err
	}
	large := batches.Get().(*batch)
	defer batches.Put(large)
	_, err = io.CopyBuffer(to, &gathered{from: from}, large[:])
	return err
}

type gathered struct {
	gatherer
	from io.Reader
}

func (g *gathered) Read(p []byte) (int, error) { return g.read(g.from.Read, p) }
