package agent

import (
	"io"
	"os"
	"sync"

	"devgate/agent/internal/ending"
)

// maxSpooled is how much of the gateway's disk one owner's unread patches may take.
const maxSpooled = 1 << 30

var errNoSpool = ending.Errorf(CodeFailed, "the gateway has no room to hold this patch of a stopped box; `box start` it, and try again")

// spoolRoom counts the bytes in each owner's spools.
type spoolRoom struct {
	mu   sync.Mutex
	used map[string]int64
}

var spools = spoolRoom{used: map[string]int64{}}

// add reports whether the owner is still within maxSpooled.
func (r *spoolRoom) add(owner string, size int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.used[owner] += size; r.used[owner] == 0 {
		delete(r.used, owner)
	}
	return r.used[owner] <= maxSpooled
}

// spool keeps a patch in a file without a name, until the client may be waited for.
type spool struct {
	owner, dir string
	file       *os.File
	size       int64
}

func (s *spool) Write(p []byte) (n int, err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, ".patch-"); err != nil {
			return 0, errNoSpool
		}
		_ = os.Remove(s.file.Name())
	}
	if s.size += int64(len(p)); !spools.add(s.owner, int64(len(p))) {
		return 0, errNoSpool
	}
	if n, err = s.file.Write(p); err != nil {
		return n, errNoSpool
	}
	return n, nil
}

func (s *spool) copyTo(w io.Writer) error {
	_, err := io.Copy(w, io.NewSectionReader(s.file, 0, s.size))
	return err
}

func (s *spool) close() {
	spools.add(s.owner, -s.size)
	_ = s.file.Close()
}
