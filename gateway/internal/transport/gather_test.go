package transport

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPacketsGatherOnlyWhereThatPays(t *testing.T) {
	const packet, size = 32 << 10, 10 * trial
	buffer := make([]byte, batchSize)
	synctest.Test(t, func(t *testing.T) {
		var g gatherer
		began := time.Now()
		for g.total < size {
			_, _ = g.read(func([]byte) (int, error) { return packet, nil }, buffer)
		}
		if pauses := time.Since(began) / gatherTime; pauses > maxVain*size/trial {
			t.Errorf("a client that waits for each reply had %d pauses", pauses)
		}

		// This one sends a packet in a quarter of a pause.
		g, began = gatherer{}, time.Now()
		reads := 0
		for ; g.total < size; reads++ {
			_, _ = g.read(func(into []byte) (int, error) {
				sent := func() int { return int(time.Since(began)/(gatherTime/4))*packet - int(g.total) }
				if sent() == 0 {
					time.Sleep(gatherTime / 4)
				}
				return min(sent(), len(into)), nil
			}, buffer)
		}
		if reads > size/packet/2 {
			t.Errorf("%d packets of a fast client took %d reads", size/packet, reads)
		}
	})
}
