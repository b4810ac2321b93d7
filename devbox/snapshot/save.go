package snapshot

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"syscall"
	"time"

	"github.com/klauspost/compress/zstd"

	"devgate/devbox"
	"devgate/devbox/snapshot/foreign"
	"devgate/internal/link/archive"
	"devgate/internal/store"
)

// Options says how a snapshot is saved.
type Options struct {
	// Replace lets it take the place of one with the same name, once it is whole.
	Replace bool
	// Expire has it removed after the config's snapshot_ttl.
	Expire bool
	// Notices gets a line for each thing that is not kept as it was. It may be nil.
	Notices io.Writer
}

// Create saves the workspace of a box that exists. One that is stopped stays so.
func (s *Service) Create(ctx context.Context, ref devbox.Ref, name string, options Options) (Info, error) {
	if _, err := s.config.Boxes.Get(ctx, ref); err != nil {
		return Info{}, err
	}
	said := newNotices()
	info, err := s.save(ctx, ref, name, options, func(w io.Writer) (totals archive.Totals, err error) {
		err = s.config.Boxes.Read(ctx, ref, func(ctx context.Context, box *devbox.Box) (err error) {
			totals, err = s.pack(ctx, box, w, said)
			return err
		})
		return totals, err
	})
	if err == nil {
		tell(options.Notices, said)
	}
	return info, err
}

// Import saves a tar, tar.gz, tar.zst or zip archive as a snapshot of ref's owner. It touches no box.
func (s *Service) Import(ctx context.Context, ref devbox.Ref, name string, from io.Reader, options Options) (Info, error) {
	return s.save(ctx, ref, name, options, func(w io.Writer) (archive.Totals, error) {
		totals, err := foreign.Convert(ctx, w, from, foreign.Options{Limits: s.limits, Scratch: s.config.Dir})
		if err != nil {
			err = cannot("import the archive", err)
		}
		return totals, err
	})
}

func taken(name string) error {
	return failure(fs.ErrExist, "you have a snapshot %s already; choose another name, or add --force to replace it", name)
}

// cannot explains a failure on the gateway's side. A shelf's missing folder must not pass for a missing snapshot,
// so the cause is not wrapped.
func cannot(what string, err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || store.LacksRoom(err) {
		return failure(nil, "cannot %s: the gateway's disk is full; make room with `snapshot rm`, or tell its operator", what)
	}
	return failure(nil, "cannot %s: %v", what, err)
}

// source writes an archive that is not yet compressed.
type source func(io.Writer) (archive.Totals, error)

func (s *Service) save(ctx context.Context, ref devbox.Ref, name string, options Options, write source) (Info, error) {
	if err := CheckName(name); err != nil {
		return Info{}, err
	}
	old, err := s.Get(ctx, ref.Owner, name)
	replacing := err == nil
	if replacing && !options.Replace {
		return Info{}, taken(name)
	}
	if !options.Expire {
		done, err := s.reserve(ctx, ref.Owner, name)
		if err != nil {
			return Info{}, err
		}
		defer done()
	}
	record := store.Snapshot{Owner: ref.Owner, Name: name, Thread: ref.Thread, Archive: store.Archive{ID: store.NewID(), Shelf: s.current}}
	s.writing.Store(record.Archive.ID, true)
	defer s.writing.Delete(record.Archive.ID)
	if err := s.config.Store.AddArchive(ctx, record.Archive); err != nil {
		return Info{}, cannot("save the snapshot", err)
	}
	err = cmp.Or(s.put(ctx, &record, write), context.Cause(ctx))
	// From here on a client that goes away must not leave the outcome unknown.
	ctx = context.WithoutCancel(ctx)
	if err == nil {
		err = s.record(ctx, &record, options)
	}
	if err != nil {
		_ = s.discard(ctx, record.Archive)
		return Info{}, err
	}
	s.config.Log.Info("snapshot saved", "owner", ref.Owner, "thread", ref.Thread, "snapshot", name, "archive", record.Archive.ID)
	if replacing {
		_ = s.discard(ctx, old.archive)
	}
	return describe(record), nil
}

func (s *Service) record(ctx context.Context, record *store.Snapshot, options Options) error {
	record.Created = time.Now()
	if ttl := s.TTL(record.Owner); options.Expire && ttl > 0 {
		record.Expires = record.Created.Add(ttl)
	}
	recorded, err := s.config.Store.PutSnapshot(ctx, *record, options.Replace)
	if err != nil {
		return cannot("save the snapshot", err)
	}
	if !recorded {
		return taken(record.Name)
	}
	return nil
}

// window is how far back the compressor looks, and so what it and a reader hold in memory.
const window = 4 << 20

// put compresses an archive onto its shelf, and notes its size in record.
func (s *Service) put(ctx context.Context, record *store.Snapshot, write source) error {
	var (
		out       meter
		sourceErr error
	)
	err := s.shelves[record.Archive.Shelf].Put(ctx, record.Archive.ID, func(w io.Writer) error {
		out.w = w
		compressor, err := zstd.NewWriter(&out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(2))
		if err != nil {
			return err
		}
		var totals archive.Totals
		totals, sourceErr = write(compressor)
		record.Entries = totals.Entries
		err = cmp.Or(sourceErr, compressor.Close())
		// After a failure, Close does not wait for the compressor's goroutines.
		compressor.Reset(nil)
		return err
	})
	record.Size = out.written
	switch {
	case out.err == nil && sourceErr != nil:
		return sourceErr
	case err != nil:
		return cannot("save the snapshot", cmp.Or(out.err, err))
	}
	return nil
}

// meter counts what a writer takes, and keeps its error, so that it is not taken for the source's.
type meter struct {
	w       io.Writer
	written int64
	err     error
}

func (m *meter) Write(p []byte) (int, error) {
	n, err := m.w.Write(p)
	m.written, m.err = m.written+int64(n), cmp.Or(m.err, err)
	return n, err
}
