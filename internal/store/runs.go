package store

import (
	"context"
	"database/sql"
	"time"
)

// Run is the record of one task given to the agent.
type Run struct {
	ID, Box, Conversation string
	Agent, Model, Dir     string
	// Status is "running" until the run has ended.
	Status  string
	Started time.Time
}

// Step is what a run adds to its log and its conversation. Events and messages are JSON.
type Step struct {
	// FirstEvent is the position of Events[0] in the log.
	FirstEvent int
	Events     [][]byte
	// Messages replace whatever the conversation holds from the position FirstMessage on.
	FirstMessage int
	Messages     [][]byte
}

// RecordStep records a run, or its new status, together with a step: all of it or nothing.
func (s *Store) RecordStep(ctx context.Context, run Run, step Step) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		var err error
		exec := func(query string, args ...any) {
			if err == nil {
				_, err = tx.ExecContext(ctx, query, args...)
			}
		}
		exec(`INSERT INTO runs (`+runColumns+`, updated_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
			ON CONFLICT (id) DO UPDATE SET status = excluded.status, updated_at = excluded.updated_at`,
			run.ID, run.Box, run.Conversation, run.Agent, run.Model, run.Dir, run.Status,
			run.Started.UnixMilli(), time.Now().UnixMilli())
		for i, event := range step.Events {
			exec(`INSERT INTO events VALUES (?, ?, ?)`, run.ID, step.FirstEvent+i, string(event))
		}
		exec(`DELETE FROM messages WHERE box = ? AND conversation = ? AND position >= ?`,
			run.Box, run.Conversation, step.FirstMessage)
		for i, message := range step.Messages {
			exec(`INSERT INTO messages VALUES (?, ?, ?, ?)`, run.Box, run.Conversation, step.FirstMessage+i, string(message))
		}
		return err
	})
}

const runColumns = `id, box, conversation, agent, model, dir, status, started_at`

func scanRun(row scanner) (Run, error) {
	var (
		r       Run
		started int64
	)
	err := row.Scan(&r.ID, &r.Box, &r.Conversation, &r.Agent, &r.Model, &r.Dir, &r.Status, &started)
	r.Started = time.UnixMilli(started)
	return r, err
}

// UnfinishedRuns returns every run whose end is not recorded.
func (s *Store) UnfinishedRuns(ctx context.Context) ([]Run, error) {
	return queryAll(ctx, s, scanRun, `SELECT `+runColumns+` FROM runs WHERE status = 'running'`)
}

func scanJSON(row scanner) ([]byte, error) {
	var data []byte
	err := row.Scan(&data)
	return data, err
}

// Events returns at most limit events of a run, from the position from on.
func (s *Store) Events(ctx context.Context, run string, from, limit int) ([][]byte, error) {
	return queryAll(ctx, s, scanJSON,
		`SELECT event FROM events WHERE run = ? AND position >= ? ORDER BY position LIMIT ?`, run, from, limit)
}

// Messages returns a conversation, which is empty if there is none of that name.
func (s *Store) Messages(ctx context.Context, box, conversation string) ([][]byte, error) {
	return queryAll(ctx, s, scanJSON,
		`SELECT message FROM messages WHERE box = ? AND conversation = ? ORDER BY position`, box, conversation)
}
