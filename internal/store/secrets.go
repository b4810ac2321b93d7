package store

import (
	"context"
	"time"
)

// Secret is an owner's credential for a host.
type Secret struct {
	Owner, Name         string
	Host, Header, Basic string
	Sealed              []byte
	Updated             time.Time
}

// PutSecret adds a secret, or replaces the owner's secret of that name.
func (s *Store) PutSecret(ctx context.Context, secret Secret) error {
	_, err := s.writer.ExecContext(ctx, `INSERT OR REPLACE INTO secrets (owner, name, host, header, basic, sealed, updated) VALUES (?, ?, ?, ?, ?, ?, ?)`,
		secret.Owner, secret.Name, secret.Host, secret.Header, secret.Basic, secret.Sealed, secret.Updated.Unix())
	return err
}

// Secrets returns an owner's secrets, by name.
func (s *Store) Secrets(ctx context.Context, owner string) ([]Secret, error) {
	return queryAll(ctx, s, func(row scanner) (Secret, error) {
		var secret Secret
		var updated int64
		err := row.Scan(&secret.Owner, &secret.Name, &secret.Host, &secret.Header, &secret.Basic, &secret.Sealed, &updated)
		secret.Updated = time.Unix(updated, 0)
		return secret, err
	}, `SELECT owner, name, host, header, basic, sealed, updated FROM secrets WHERE owner = ? ORDER BY name`, owner)
}

// DeleteSecret removes a secret, or returns ErrNotFound.
func (s *Store) DeleteSecret(ctx context.Context, owner, name string) error {
	result, err := s.writer.ExecContext(ctx, `DELETE FROM secrets WHERE owner = ? AND name = ?`, owner, name)
	if err != nil {
		return err
	}
	if count, err := result.RowsAffected(); err != nil || count > 0 {
		return err
	}
	return ErrNotFound
}
