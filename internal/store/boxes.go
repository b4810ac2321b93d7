package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"devgate/internal/config"
)

// Box is the record of a box.
type Box struct {
	ID, Owner, Thread    string
	Backend              string
	Container, Workspace string // ids of resources
	Token                string
	TemplateName         string
	Template             config.Template
	Running              bool
	Notice               string
	Created, Used        time.Time
}

const boxColumns = `id, owner, thread, backend, container, workspace, token, template_name, template,
	running, notice, created_at, used_at`

func scanBox(row scanner) (Box, error) {
	var (
		b             Box
		template      []byte
		created, used int64
	)
	err := row.Scan(&b.ID, &b.Owner, &b.Thread, &b.Backend, &b.Container, &b.Workspace, &b.Token,
		&b.TemplateName, &template, &b.Running, &b.Notice, &created, &used)
	if err != nil {
		return b, err
	}
	b.Created, b.Used = time.UnixMilli(created), time.UnixMilli(used)
	err = json.Unmarshal(template, &b.Template)
	return b, err
}

// Box returns an owner's box for a thread, or ErrNotFound.
func (s *Store) Box(ctx context.Context, owner, thread string) (Box, error) {
	return queryOne(ctx, s, scanBox, `SELECT `+boxColumns+` FROM boxes WHERE owner = ? AND thread = ?`, owner, thread)
}

// Boxes returns an owner's boxes, ordered by thread.
func (s *Store) Boxes(ctx context.Context, owner string) ([]Box, error) {
	return queryAll(ctx, s, scanBox, `SELECT `+boxColumns+` FROM boxes WHERE owner = ? ORDER BY thread`, owner)
}

// BoxesOn returns every box of a backend.
func (s *Store) BoxesOn(ctx context.Context, backend string) ([]Box, error) {
	return queryAll(ctx, s, scanBox, `SELECT `+boxColumns+` FROM boxes WHERE backend = ?`, backend)
}

// PutBox records a new box, or changes the one with its id.
func (s *Store) PutBox(ctx context.Context, b Box) error {
	template, err := json.Marshal(b.Template)
	if err != nil {
		return err
	}
	_, err = s.writer.ExecContext(ctx, `INSERT INTO boxes (`+boxColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET backend = excluded.backend, container = excluded.container,
			workspace = excluded.workspace, token = excluded.token, template_name = excluded.template_name,
			template = excluded.template, running = excluded.running, notice = excluded.notice,
			used_at = max(used_at, excluded.used_at)`,
		b.ID, b.Owner, b.Thread, b.Backend, b.Container, b.Workspace, b.Token, b.TemplateName, string(template),
		b.Running, b.Notice, b.Created.UnixMilli(), b.Used.UnixMilli())
	return err
}

// RecordUse notes when boxes, by id, were last used.
func (s *Store) RecordUse(ctx context.Context, used map[string]time.Time) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		for id, at := range used {
			if _, err := tx.ExecContext(ctx, `UPDATE boxes SET used_at = max(used_at, ?) WHERE id = ?`, at.UnixMilli(), id); err != nil {
				return err
			}
		}
		return nil
	})
}

// DeleteBox forgets a box and what belongs to it. Its resources become loose.
func (s *Store) DeleteBox(ctx context.Context, id string) error {
	_, err := s.writer.ExecContext(ctx, `DELETE FROM boxes WHERE id = ?`, id)
	return err
}
