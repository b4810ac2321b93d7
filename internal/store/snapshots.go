package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// Archive is the file of a snapshot.
type Archive struct{ ID, Shelf string }

// Snapshot is the record of a saved workspace.
type Snapshot struct {
	Owner, Name, Thread string
	Archive             Archive
	Entries, Size       int64
	Created             time.Time
	// Expires is zero for never.
	Expires time.Time
}

// selectSnapshots takes the time first, and leaves out what has expired.
const selectSnapshots = `SELECT owner, name, thread, archive, shelf, entries, size, created_at, expires_at
	FROM snapshots JOIN archives ON id = archive WHERE (expires_at IS NULL OR expires_at > ?)`

func snapshotFields(s *Snapshot) []any {
	return []any{
		&s.Owner, &s.Name, &s.Thread, &s.Archive.ID, &s.Archive.Shelf, &s.Entries, &s.Size,
		asTime(&s.Created, time.Millisecond), asTime(&s.Expires, time.Millisecond),
	}
}

// Snapshot returns an owner's snapshot, or ErrNotFound.
func (s *Store) Snapshot(ctx context.Context, owner, name string) (Snapshot, error) {
	return queryOne(ctx, s, snapshotFields, selectSnapshots+` AND owner = ? AND name = ?`, time.Now().UnixMilli(), owner, name)
}

// Snapshots returns an owner's snapshots, ordered by name.
func (s *Store) Snapshots(ctx context.Context, owner string) ([]Snapshot, error) {
	return queryAll(ctx, s, snapshotFields, selectSnapshots+` AND owner = ? ORDER BY name`, time.Now().UnixMilli(), owner)
}

// PutSnapshot records a snapshot, and reports whether it did. It takes the place of one with the same name only with
// replace, or if that has expired; the old archive becomes loose.
func (s *Store) PutSnapshot(ctx context.Context, snapshot Snapshot, replace bool) (bool, error) {
	result, err := s.writer.ExecContext(ctx, `INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (owner, name) DO UPDATE SET thread = excluded.thread, archive = excluded.archive, entries = excluded.entries,
			size = excluded.size, created_at = excluded.created_at, expires_at = excluded.expires_at
		WHERE ? OR expires_at <= excluded.created_at`,
		snapshot.Owner, snapshot.Name, snapshot.Thread, snapshot.Archive.ID, snapshot.Entries, snapshot.Size, snapshot.Created.UnixMilli(),
		sql.NullInt64{Int64: snapshot.Expires.UnixMilli(), Valid: !snapshot.Expires.IsZero()}, replace)
	if err != nil {
		return false, err
	}
	changed, err := result.RowsAffected()
	return changed > 0, err
}

// DeleteSnapshot forgets the snapshot that has this archive, which becomes loose.
func (s *Store) DeleteSnapshot(ctx context.Context, archive string) error {
	return s.exec(ctx, `DELETE FROM snapshots WHERE archive = ?`, archive)
}

// DeleteExpiredSnapshots forgets the snapshots whose time is over. Their archives become loose.
func (s *Store) DeleteExpiredSnapshots(ctx context.Context) error {
	return s.exec(ctx, `DELETE FROM snapshots WHERE expires_at <= ?`, time.Now().UnixMilli())
}

// AddArchive records an archive that is about to be written.
func (s *Store) AddArchive(ctx context.Context, a Archive) error {
	return s.exec(ctx, `INSERT INTO archives VALUES (?, ?)`, a.ID, a.Shelf)
}

// LooseArchives returns the archives that no snapshot refers to.
func (s *Store) LooseArchives(ctx context.Context) ([]Archive, error) {
	fields := func(a *Archive) []any { return []any{&a.ID, &a.Shelf} }
	return queryAll(ctx, s, fields, `SELECT id, shelf FROM archives WHERE id NOT IN (SELECT archive FROM snapshots)`)
}

// DeleteArchive forgets a loose archive that is gone.
func (s *Store) DeleteArchive(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM archives WHERE id = ?`, id)
}

// LacksRoom reports whether a write failed because the state directory's disk is full.
func LacksRoom(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && (failure.Code() == sqlite3.SQLITE_FULL || failure.Code() == sqlite3.SQLITE_IOERR_SHMSIZE)
}
