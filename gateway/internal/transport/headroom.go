package transport

import (
	"sync"
	"time"
)

// headroom spaces out garbage collections during an upload. x/crypto/ssh allocates for each packet that it reads, and
// with a small heap the collector would run every few megabytes. Go lets the heap grow by as much as is live.
var headroom struct {
	sync.Mutex
	held    []byte
	release *time.Timer
}

func holdHeadroom() {
	const size, after = 32 << 20, time.Second
	headroom.Lock()
	defer headroom.Unlock()
	if headroom.held != nil {
		headroom.release.Reset(after)
		return
	}
	headroom.held = make([]byte, size)
	headroom.release = time.AfterFunc(after, func() {
		headroom.Lock()
		defer headroom.Unlock()
		headroom.held = nil
	})
}
