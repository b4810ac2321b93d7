package store

import (
	"context"
	"database/sql"
	"errors"
)

// prepare keeps every statement, since most take longer to compile than to run. So a query may have only a few forms.
func (s *Store) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	kept, ok := s.statements.Load(query)
	if !ok {
		statement, err := s.reader.PrepareContext(ctx, query)
		if err != nil {
			return nil, err
		}
		if kept, ok = s.statements.LoadOrStore(query, statement); ok {
			_ = statement.Close()
		}
	}
	statement, _ := kept.(*sql.Stmt)
	return statement, nil
}

// scanner is a *sql.Row or *sql.Rows.
type scanner interface{ Scan(...any) error }

// queryAll returns every row of a query.
func queryAll[T any](ctx context.Context, s *Store, scan func(scanner) (T, error), query string, args ...any) ([]T, error) {
	statement, err := s.prepare(ctx, query)
	if err != nil {
		return nil, err
	}
	rows, err := statement.QueryContext(ctx, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		row, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// queryOne returns the first row of a query, or ErrNotFound.
func queryOne[T any](ctx context.Context, s *Store, scan func(scanner) (T, error), query string, args ...any) (T, error) {
	statement, err := s.prepare(ctx, query)
	if err != nil {
		return *new(T), err
	}
	row, err := scan(statement.QueryRowContext(ctx, args...))
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return row, err
}
