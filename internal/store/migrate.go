package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
)

// Migration N, in the order of the file names, takes the schema to version N. A released one never changes.
//
//go:embed migrations/*.sql
var migrations embed.FS

func (s *Store) migrate(ctx context.Context) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	var version int
	if err := s.writer.QueryRowContext(ctx, `PRAGMA user_version`).Scan(&version); err != nil {
		return fmt.Errorf("%w; if the file is damaged, restore it from a backup", err)
	}
	if version > len(files) {
		return fmt.Errorf("a newer devgate wrote this (schema %d, and this one knows up to %d); upgrade devgate",
			version, len(files))
	}
	for ; version < len(files); version++ {
		script, err := migrations.ReadFile("migrations/" + files[version].Name())
		if err != nil {
			return err
		}
		err = s.transact(ctx, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, fmt.Sprintf("%s\nPRAGMA user_version = %d", script, version+1))
			return err
		})
		if err != nil {
			return fmt.Errorf("migration %s: %w", files[version].Name(), err)
		}
	}
	return nil
}
