package transport

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A line carries bytes in order at a rate, on the bubble's clock. Like a channel, it has a window of 2 MiB.
type line struct {
	mibPerSecond int
	roundTrip    time.Duration

	mu   sync.Mutex
	free time.Time
}

func (l *line) timeFor(bytes int) time.Duration {
	return time.Duration(bytes) * time.Second / time.Duration(l.mibPerSecond<<20)
}

// queue returns how long a byte that is sent now waits.
func (l *line) queue() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(time.Until(l.free), 0)
}

func (l *line) send(bytes int) {
	time.Sleep(l.queue() + l.roundTrip - l.timeFor(2<<20))
	wait := l.queue()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free = time.Now().Add(wait + l.timeFor(bytes))
}

// download sends for a time, and returns the share of the line's rate that it got, and the longest queue.
func (l *line) download(p *Pacer, typing bool, lasting time.Duration) (share float64, longest time.Duration) {
	const piece = 32 << 10
	sent := 0
	for end := time.Now().Add(lasting); time.Now().Before(end); sent += piece {
		if typing {
			p.noteKey()
		}
		p.admit(piece)
		synctest.Wait() // a probe goes first
		l.send(piece)
		longest = max(longest, l.queue())
	}
	return float64(l.timeFor(sent)) / float64(lasting), longest
}

func TestTypingShortensTheQueueAndKeepsTheRate(t *testing.T) {
	for _, l := range []*line{
		{mibPerSecond: 1, roundTrip: 20 * time.Millisecond},
		{mibPerSecond: 4, roundTrip: 50 * time.Millisecond},
		{mibPerSecond: 20, roundTrip: time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			probes := 0
			p := &Pacer{Probe: func() {
				probes++
				time.Sleep(l.queue() + l.roundTrip)
			}}
			_, full := l.download(p, false, 3*time.Second)
			if probes > 0 {
				t.Errorf("%d probes with nobody typing", probes)
			}
			l.download(p, true, 5*time.Second)
			if share, longest := l.download(p, true, 3*time.Second); share < 0.8 || longest > full/3 {
				t.Errorf("%d MiB/s, %v: %.2f of the rate, and a queue of %v in place of %v", l.mibPerSecond, l.roundTrip, share, longest, full)
			}
			l.download(p, false, typingLasts+time.Second)
			if _, longest := l.download(p, false, time.Second); longest < full*9/10 {
				t.Errorf("the queue is still %v after the last key", longest)
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestAClientThatIgnoresProbesIsHeldUpOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := &Pacer{Probe: func() { <-t.Context().Done() }}, time.Now()
		for range 100 {
			p.noteKey()
			p.admit(minStride)
		}
		if took := time.Since(began); took != probePatience {
			t.Errorf("it was held up for %v", took)
		}
	})
}
