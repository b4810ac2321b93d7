package snapshot

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"

	"devgate/devbox"
	"devgate/internal/link/archive"
	"devgate/internal/store"
)

func (s *Service) open(ctx context.Context, snapshot Info) (io.ReadCloser, error) {
	shelf, err := s.shelf(snapshot.archive)
	if err != nil {
		return nil, err
	}
	file, err := shelf.Get(ctx, snapshot.archive.ID)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, failure(nil, "the file of snapshot %s is gone; unless the gateway's operator can put back %s.tar.zst, `snapshot rm` it",
			snapshot.Name, snapshot.archive.ID)
	case err != nil:
		return nil, cannot("read the snapshot", err)
	}
	return file, nil
}

// Export writes a snapshot as tar.zst.
func (s *Service) Export(ctx context.Context, snapshot Info, to io.Writer) error {
	file, err := s.open(ctx, snapshot)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := io.Copy(to, file)
	if err != nil {
		return cannot("export the snapshot", err)
	}
	if size != snapshot.Size {
		return failure(nil, "the file of snapshot %s is damaged: it has %d bytes, and had %d", snapshot.Name, size, snapshot.Size)
	}
	return nil
}

// fill unpacks a snapshot into a new workspace.
func (s *Service) fill(ctx context.Context, box *devbox.Box, snapshot Info, said io.Writer) error {
	return unpack(ctx, box, said, func(ctx context.Context, to io.Writer) error {
		file, err := s.open(ctx, snapshot)
		if err != nil {
			return err
		}
		defer file.Close()
		content, err := zstd.NewReader(file, zstd.WithDecoderConcurrency(1))
		if err == nil {
			defer content.Close()
			_, err = io.Copy(to, content)
		}
		if err != nil {
			return failure(nil, "the file of snapshot %s is damaged or cannot be read: %v", snapshot.Name, err)
		}
		return nil
	})
}

// NewBox makes a box whose workspace is a snapshot's, in place of its template's layout. It reports whether it did:
// a box that the thread has already is left as it is.
func (s *Service) NewBox(ctx context.Context, ref devbox.Ref, snapshot Info, options devbox.Options) (bool, error) {
	said := newNotices()
	var seeded atomic.Bool
	options.Seed = func(ctx context.Context, box *devbox.Box) error {
		seeded.Store(true)
		return s.fill(ctx, box, snapshot, said)
	}
	box, err := s.config.Boxes.Open(ctx, ref, options)
	if err != nil {
		return false, err
	}
	box.Close()
	tell(options.Progress, said)
	return seeded.Load(), nil
}

// Restore gives a box a snapshot's workspace in place of its own, or leaves its files as they are. A thread without a
// box gets one. Unless discard is set, the workspace that it replaces becomes a snapshot that expires, which it returns.
func (s *Service) Restore(ctx context.Context, ref devbox.Ref, snapshot Info, discard bool, progress io.Writer) (*Info, error) {
	if _, err := s.config.Boxes.Get(ctx, ref); errors.Is(err, devbox.ErrNotFound) {
		if made, err := s.NewBox(ctx, ref, snapshot, devbox.Options{Progress: progress}); made || err != nil {
			return nil, err
		}
	}
	said := newNotices()
	var replaced atomic.Pointer[Info]
	keep := func(ctx context.Context, box *devbox.Box) error {
		name := "before-restore-" + store.NewID()[:8]
		info, err := s.save(ctx, ref, name, Options{Expire: true}, func(w io.Writer) (archive.Totals, error) { return s.pack(ctx, box, w, said) })
		if err != nil {
			return failure(nil, "nothing was restored, because the box's present files could not be saved first (%v); add --force to lose them", err)
		}
		replaced.Store(&info)
		return nil
	}
	if discard {
		keep = nil
	}
	err := s.config.Boxes.Restore(ctx, ref, func(ctx context.Context, box *devbox.Box) error { return s.fill(ctx, box, snapshot, said) }, keep, progress)
	if err != nil {
		return nil, err
	}
	tell(progress, said)
	return replaced.Load(), nil
}

// Fork makes a box for thread like that of from, with what a snapshot of it would hold. Nothing is stored on the way.
func (s *Service) Fork(ctx context.Context, from devbox.Ref, thread string, progress io.Writer) error {
	said := newNotices()
	err := s.config.Boxes.Fork(ctx, from, thread, func(ctx context.Context, from, to *devbox.Box) error {
		return unpack(ctx, to, said, func(ctx context.Context, w io.Writer) error {
			_, err := s.pack(ctx, from, w, said)
			return err
		})
	}, progress)
	if err == nil {
		tell(progress, said)
	}
	return err
}
