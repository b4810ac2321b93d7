package store

import "context"

// RunsOf returns at most limit runs of a conversation, newest first.
func (s *Store) RunsOf(ctx context.Context, box, conversation string, limit int) ([]Run, error) {
	return queryAll(ctx, s, scanRun, selectRuns+`WHERE box = ? AND conversation = ? ORDER BY rowid DESC LIMIT ?`, box, conversation, limit)
}

// LastRuns returns the newest run of each of a box's conversations, newest first.
func (s *Store) LastRuns(ctx context.Context, box string) ([]Run, error) {
	return queryAll(ctx, s, scanRun, selectRuns+`WHERE rowid IN (SELECT max(rowid) FROM runs WHERE box = ? GROUP BY conversation)
		ORDER BY rowid DESC`, box)
}
