package store

import "context"

// RecordRedo takes back RecordUndo.
func (s *Store) RecordRedo(ctx context.Context, id string) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE runs SET undone = 0 WHERE id = ?`, id)
	return err
}
