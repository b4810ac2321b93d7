package store

import (
	"context"
	"database/sql"
)

// Job is the record of a command that a run has asked a box to start.
type Job struct {
	ID, Box, Run, Call string
	// Number counts the jobs of a box from 1.
	Number   int64
	Terminal bool
	// Seen is how many bytes of output the model has been given.
	Seen int64
	// Stray means that its run has ended without completing.
	Stray bool
}

const strayJob = `runs.status IN ('failed', 'cancelled', 'limit')`

// AddJob records an open job, and returns its number.
func (s *Store) AddJob(ctx context.Context, job Job) (number int64, err error) {
	err = s.transact(ctx, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `INSERT INTO jobs (id, box, run, call, terminal, number)
			SELECT ?1, ?2, ?3, ?4, ?5, coalesce(max(number), 0) + 1 FROM jobs WHERE box = ?2 RETURNING number`,
			job.ID, job.Box, job.Run, job.Call, job.Terminal).Scan(&number)
	})
	return number, err
}

// OpenJobs returns the jobs of a box that its guest may still know, oldest first.
func (s *Store) OpenJobs(ctx context.Context, box string) ([]Job, error) {
	scan := func(row scanner) (Job, error) {
		j := Job{Box: box}
		err := row.Scan(&j.ID, &j.Run, &j.Call, &j.Number, &j.Terminal, &j.Seen, &j.Stray)
		return j, err
	}
	return queryAll(ctx, s, scan, `SELECT jobs.id, run, call, number, terminal, seen, `+strayJob+`
		FROM jobs JOIN runs ON runs.id = run WHERE jobs.box = ? AND open ORDER BY number`, box)
}

// BoxesWithStrayJobs returns the boxes that have an open job which is stray.
func (s *Store) BoxesWithStrayJobs(ctx context.Context) ([]Box, error) {
	return queryAll(ctx, s, scanBox, `SELECT `+boxColumns+` FROM boxes WHERE id IN
		(SELECT jobs.box FROM jobs JOIN runs ON runs.id = run WHERE open AND `+strayJob+`)`)
}

// RecordSeen notes how much of a job's output the model has been given.
func (s *Store) RecordSeen(ctx context.Context, id string, seen int64) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE jobs SET seen = ? WHERE id = ?`, seen, id)
	return err
}

// CloseJob notes that the guest no longer knows a job.
func (s *Store) CloseJob(ctx context.Context, id string) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE jobs SET open = 0 WHERE id = ?`, id)
	return err
}
