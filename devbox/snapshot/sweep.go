package snapshot

import (
	"cmp"
	"context"
	"slices"
	"time"

	"devgate/internal/await"
	"devgate/internal/store"
)

const (
	sweepEvery = time.Minute
	// discardWithin bounds the wait for a bucket that does not answer. The next sweep tries again.
	discardWithin = 20 * time.Second
)

func (s *Service) maintain(ctx context.Context) {
	for {
		err := cmp.Or(s.config.Store.DeleteExpiredSnapshots(ctx), s.collect(ctx))
		if err != nil && ctx.Err() == nil {
			s.config.Log.Warn("cannot delete the files of old snapshots", "error", err)
		}
		if await.Sleep(ctx, sweepEvery) != nil {
			return
		}
	}
}

// collect deletes the archives that no snapshot refers to and no one is writing.
func (s *Service) collect(ctx context.Context) error {
	loose, err := s.config.Store.LooseArchives(ctx)
	loose = slices.DeleteFunc(loose, func(a store.Archive) bool {
		_, busy := s.writing.Load(a.ID)
		return busy
	})
	if err != nil || len(loose) == 0 {
		return err
	}
	// One may have become a snapshot's between the query and the look at who is writing.
	still, err := s.config.Store.LooseArchives(ctx)
	down := map[string]bool{}
	for _, a := range loose {
		if !down[a.Shelf] && slices.Contains(still, a) {
			if failed := s.discard(ctx, a); failed != nil {
				down[a.Shelf], err = true, failed
			}
		}
	}
	return err
}

// discard deletes a loose archive, and then its record.
func (s *Service) discard(ctx context.Context, a store.Archive) error {
	ctx, cancel := context.WithTimeout(ctx, discardWithin)
	defer cancel()
	shelf, err := s.shelf(a)
	if err != nil {
		return err
	}
	if err := shelf.Delete(ctx, a.ID); err != nil {
		return err
	}
	return s.config.Store.DeleteArchive(ctx, a.ID)
}

// Remove deletes a snapshot.
func (s *Service) Remove(ctx context.Context, snapshot Info) error {
	ctx, a := context.WithoutCancel(ctx), snapshot.archive
	err := s.config.Store.DeleteSnapshot(ctx, a.ID)
	// Removing a snapshot is how users make room, so on a full disk its file goes first.
	if store.LacksRoom(err) && a.Shelf == inState && s.shelves[inState].Delete(ctx, a.ID) == nil {
		err = s.config.Store.DeleteSnapshot(ctx, a.ID)
	}
	if err != nil {
		return failure(nil, "cannot remove the snapshot: %v", err)
	}
	if err := s.discard(ctx, a); err != nil {
		return failure(nil, "the snapshot is gone, but its file remains until the gateway can delete it: %v", err)
	}
	return nil
}
