package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
)

// The first file makes the schema of firstVersion, and each later one the next version. A released one never changes.
//
//go:embed migrations/*.sql
var migrations embed.FS

// firstVersion is that of the first release.
const firstVersion = 7

const ifDamaged = "if the file is damaged, restore it from a backup"

// pending returns the migrations that a database lacks, and the version that the first of them makes. It fails if they
// cannot bring the database up to date.
func pending(ctx context.Context, db *sql.DB) (files []fs.DirEntry, next int, err error) {
	if files, err = migrations.ReadDir("migrations"); err != nil {
		return nil, 0, err
	}
	var version int
	if err := db.QueryRowContext(ctx, `PRAGMA user_version`).Scan(&version); err != nil {
		return nil, 0, fmt.Errorf("%w; %s", err, ifDamaged)
	}
	switch newest := firstVersion + len(files) - 1; {
	case version == 0:
		return files, firstVersion, nil
	case version < firstVersion:
		return nil, 0, fmt.Errorf("a devgate from before the first release wrote this (schema %d, and this one knows %d to %d); "+
			"start that release on it once, or choose another --state-dir", version, firstVersion, newest)
	case version > newest:
		return nil, 0, fmt.Errorf("a newer devgate wrote this (schema %d, and this one knows up to %d); upgrade devgate", version, newest)
	}
	return files[version+1-firstVersion:], version + 1, nil
}

func (s *Store) migrate(ctx context.Context) error {
	files, next, err := pending(ctx, s.writer)
	for i, file := range files {
		script, err := migrations.ReadFile("migrations/" + file.Name())
		if err == nil {
			err = s.batch(ctx, func(exec execFunc) { exec(fmt.Sprintf("%s\nPRAGMA user_version = %d", script, next+i)) })
		}
		if err != nil {
			return fmt.Errorf("migration %s: %w", file.Name(), err)
		}
	}
	return err
}
