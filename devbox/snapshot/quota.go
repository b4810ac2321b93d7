package snapshot

import (
	"context"
	"slices"
	"sync"

	"devgate/devbox"
)

// reservations counts, by owner, the snapshots that are being saved.
type reservations struct {
	mu      sync.Mutex
	byOwner map[string]int64
}

// reserve takes room for one more snapshot that does not expire, until done.
func (s *Service) reserve(ctx context.Context, owner string) (done func(), err error) {
	limit := s.config.Live.Get().QuotaOf(owner).Snapshots
	if limit == 0 {
		return func() {}, nil
	}
	r := &s.reserved
	r.mu.Lock()
	defer r.mu.Unlock()
	all, err := s.List(ctx, owner)
	if err != nil {
		return nil, err
	}
	if lasting := slices.DeleteFunc(all, func(i Info) bool { return !i.Expires.IsZero() }); int64(len(lasting))+r.byOwner[owner] >= limit {
		return nil, failure(devbox.ErrQuota, "you have reached your limit of snapshots (%d); `snapshot ls` lists them, and `snapshot rm` makes room", limit)
	}
	if r.byOwner == nil {
		r.byOwner = map[string]int64{}
	}
	r.byOwner[owner]++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.byOwner[owner]--; r.byOwner[owner] == 0 {
			delete(r.byOwner, owner)
		}
	}, nil
}
