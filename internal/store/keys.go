package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"
)

// Key is the record of a key that a user added.
type Key struct {
	// AddedBy is another key's fingerprint, and Line is as in authorized_keys.
	Fingerprint, Owner, AddedBy, Line string
	Added                             time.Time
}

// Keys returns the added keys of all owners.
func (s *Store) Keys(ctx context.Context) ([]Key, error) {
	scan := func(row scanner) (k Key, err error) {
		var added int64
		err = row.Scan(&k.Fingerprint, &k.Owner, &k.AddedBy, &k.Line, &added)
		k.Added = time.UnixMilli(added)
		return k, err
	}
	return queryAll(ctx, s, scan, `SELECT fingerprint, owner, added_by, line, added_at FROM added_keys`)
}

// AddKeys records all of keys, or none.
func (s *Store) AddKeys(ctx context.Context, keys []Key) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		for _, k := range keys {
			_, err := tx.ExecContext(ctx, `INSERT INTO added_keys VALUES (?, ?, ?, ?, ?)`,
				k.Fingerprint, k.Owner, k.AddedBy, k.Line, k.Added.UnixMilli())
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// DeleteKeys forgets added keys.
func (s *Store) DeleteKeys(ctx context.Context, fingerprints []string) error {
	list, err := json.Marshal(fingerprints)
	if err != nil {
		return err
	}
	return s.free(ctx, `DELETE FROM added_keys WHERE fingerprint IN (SELECT value FROM json_each(?))`, string(list))
}

// PutCertificate records the certificate with which a key starts a run, and forgets old ones that no run needs.
func (s *Store) PutCertificate(ctx context.Context, fingerprint string, certificate []byte) error {
	const keptWithoutRun = 7 * 24 * time.Hour // a run that waits in a queue has no record yet
	now := time.Now()
	return s.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT OR REPLACE INTO certificates VALUES (?, ?, ?)`, fingerprint, certificate, now.UnixMilli())
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `DELETE FROM certificates WHERE used_at < ? AND fingerprint NOT IN
			(SELECT coalesce(request ->> 'key', '') FROM runs JOIN requests ON run = id WHERE status = 'running')`,
			now.Add(-keptWithoutRun).UnixMilli())
		return err
	})
}

// Certificate returns the certificate with which a key last started a run, or ErrNotFound.
func (s *Store) Certificate(ctx context.Context, fingerprint string) ([]byte, error) {
	return queryOne(ctx, s, scanJSON, `SELECT certificate FROM certificates WHERE fingerprint = ?`, fingerprint)
}

// HeldCertificates returns the last certificates with which an owner has logged in, the newest first.
func (s *Store) HeldCertificates(ctx context.Context, owner string) ([][]byte, error) {
	return queryAll(ctx, s, scanJSON, `SELECT certificate FROM held_certificates WHERE holder = ? ORDER BY id DESC`, owner)
}

// AddHeldCertificate records a certificate of an owner's, and forgets all but the newest 100.
func (s *Store) AddHeldCertificate(ctx context.Context, owner string, certificate []byte) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO held_certificates (holder, certificate) VALUES (?, ?)`, owner, certificate)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `DELETE FROM held_certificates WHERE id IN
			(SELECT id FROM held_certificates WHERE holder = ? ORDER BY id DESC LIMIT -1 OFFSET 100)`, owner)
		return err
	})
}
