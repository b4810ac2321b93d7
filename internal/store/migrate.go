package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
)

// Migration N, in the order of the file names, takes the schema to version N. A released one never changes.
//
//go:embed migrations/*.sql
var migrations embed.FS

const ifDamaged = "if the file is damaged, restore it from a backup"

// versionOf returns a database's version and all the migrations, or an error if it is too new.
func versionOf(ctx context.Context, db *sql.DB) (version int, files []fs.DirEntry, err error) {
	if files, err = migrations.ReadDir("migrations"); err != nil {
		return 0, nil, err
	}
	if err := db.QueryRowContext(ctx, `PRAGMA user_version`).Scan(&version); err != nil {
		return 0, nil, fmt.Errorf("%w; %s", err, ifDamaged)
	}
	if version > len(files) {
		return 0, nil, fmt.Errorf("a newer devgate wrote this (schema %d, and this one knows up to %d); upgrade devgate",
			version, len(files))
	}
	return version, files, nil
}

func (s *Store) migrate(ctx context.Context) error {
	version, files, err := versionOf(ctx, s.writer)
	if err != nil {
		return err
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
