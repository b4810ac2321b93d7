package store

import (
	"context"
	"database/sql"
)

// The kinds of resource.
const (
	Container = "container"
	Workspace = "workspace"
)

// Resource is something that a backend holds, or may hold, for this gateway.
type Resource struct{ ID, Kind, Backend string }

func scanResource(row scanner) (Resource, error) {
	var r Resource
	err := row.Scan(&r.ID, &r.Kind, &r.Backend)
	return r, err
}

// AddResources records the intent to make resources.
func (s *Store) AddResources(ctx context.Context, resources ...Resource) error {
	s.keepReserve()
	return s.transact(ctx, func(tx *sql.Tx) error {
		for _, r := range resources {
			if _, err := tx.ExecContext(ctx, `INSERT INTO resources VALUES (?, ?, ?)`, r.ID, r.Kind, r.Backend); err != nil {
				return err
			}
		}
		return nil
	})
}

// DeleteResource forgets a resource that its backend has removed.
func (s *Store) DeleteResource(ctx context.Context, id string) error {
	return s.free(ctx, `DELETE FROM resources WHERE id = ?`, id)
}

// Resources returns all that is recorded for a backend.
func (s *Store) Resources(ctx context.Context, backend string) ([]Resource, error) {
	return queryAll(ctx, s, scanResource, `SELECT id, kind, backend FROM resources WHERE backend = ?`, backend)
}

// LooseResources returns those that no box refers to, containers first, since they hold their workspaces.
func (s *Store) LooseResources(ctx context.Context) ([]Resource, error) {
	return queryAll(ctx, s, scanResource, `SELECT id, kind, backend FROM resources r
		WHERE NOT EXISTS (SELECT 1 FROM boxes WHERE container = r.id)
		AND NOT EXISTS (SELECT 1 FROM boxes WHERE workspace = r.id) ORDER BY kind`)
}

// BackendsInUse returns the names of the backends that hold any resource.
func (s *Store) BackendsInUse(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, func(row scanner) (string, error) {
		var name string
		err := row.Scan(&name)
		return name, err
	}, `SELECT DISTINCT backend FROM resources`)
}
