package snapshot

import (
	"context"
	"slices"
	"sync"

	"devgate/devbox"
)

// reservations has the names of the lasting snapshots that are being saved, by owner.
type reservations struct {
	mu      sync.Mutex
	byOwner map[string][]string
}

// reserve takes room for a snapshot that does not expire, until done. One that replaces its like needs no more.
func (s *Service) reserve(ctx context.Context, owner, name string) (done func(), err error) {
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
	names := slices.Clone(r.byOwner[owner])
	for _, info := range all {
		if info.Expires.IsZero() {
			names = append(names, info.Name)
		}
	}
	if slices.Sort(names); !slices.Contains(names, name) && int64(len(slices.Compact(names))) >= limit {
		return nil, failure(devbox.ErrQuota, "you have reached your limit of snapshots (%d); `snapshot ls` lists them, and `snapshot rm` makes room", limit)
	}
	if r.byOwner == nil {
		r.byOwner = map[string][]string{}
	}
	r.byOwner[owner] = append(r.byOwner[owner], name)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		i := slices.Index(r.byOwner[owner], name)
		if r.byOwner[owner] = slices.Delete(r.byOwner[owner], i, i+1); len(r.byOwner[owner]) == 0 {
			delete(r.byOwner, owner)
		}
	}, nil
}
