package transport

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	// typingLasts is how long after a key a user counts as typing, and keySize the most that one key sends.
	typingLasts = 2 * time.Second
	keySize     = 32

	minStride, maxStride = 64 << 10, 2 << 20
	// probePatience is how long bulk waits for a client that does not answer.
	probePatience = 10 * time.Second
)

// A Pacer keeps downloads from queueing ahead of the echo of keys. Each channel's window lets megabytes wait in front of
// a slow link or client. So while a user types, a probe follows each stride of bulk, and the next stride waits for the
// answer to the probe before. The stride grows for as long as that does not delay the answers.
type Pacer struct {
	// Probe returns when the client has read all that came before it, or has gone.
	Probe func()
	typed atomic.Pointer[time.Time]

	mu           sync.Mutex
	sent, stride int
	fastest      time.Duration
	// answer, unless nil, gets the time that the probe of asked took.
	answer chan time.Duration
	asked  time.Time
}

func (p *Pacer) noteKey() {
	now := time.Now()
	p.typed.Store(&now)
}

// admit waits until n more bytes may be sent.
func (p *Pacer) admit(n int) {
	if typed := p.typed.Load(); n < bulkPiece || typed == nil || time.Since(*typed) > typingLasts {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sent >= max(p.stride, minStride) && p.awaitAnswer() {
		answer, asked := make(chan time.Duration, 1), time.Now()
		p.sent, p.answer, p.asked = 0, answer, asked
		go func() {
			p.Probe()
			answer <- time.Since(asked)
		}()
	}
	p.sent += n
}

func (p *Pacer) awaitAnswer() bool {
	if p.answer == nil {
		return true
	}
	select {
	case took := <-p.answer:
		if p.fastest == 0 || took < p.fastest {
			p.fastest = took
		}
		step := p.stride / 4
		if took > p.fastest*5/4 {
			step = -step
		}
		p.stride = min(max(p.stride+step, minStride), maxStride)
		return true
	case <-time.After(time.Until(p.asked.Add(probePatience))):
		return false
	}
}

// Join returns a channel whose input counts as typing if it is a terminal's, and whose output is paced if not.
func (p *Pacer) Join(channel ssh.Channel, terminal bool) ssh.Channel {
	if terminal {
		return typedChannel{channel, p}
	}
	return pacedChannel{channel, p}
}

type typedChannel struct {
	ssh.Channel
	pacer *Pacer
}

func (c typedChannel) Read(p []byte) (int, error) {
	n, err := c.Channel.Read(p)
	if n > 0 && n <= keySize {
		c.pacer.noteKey()
	}
	return n, err
}

type pacedChannel struct {
	ssh.Channel
	pacer *Pacer
}

func (c pacedChannel) Write(p []byte) (int, error) {
	c.pacer.admit(len(p))
	return c.Channel.Write(p)
}
