package store

import (
	"context"
	"database/sql"
)

// Job is the record of a command that a run has asked a box to start.
type Job struct {
	ID, Box, Run, Call string
	// Conversation is that of its run, and User is who it runs as.
	Conversation, User string
	// Number counts the jobs of a box from 1.
	Number   int64
	Terminal bool
	// Seen is how many bytes of output the model has been given.
	Seen int64
	// Closed means that the model has been told of its end.
	Closed bool
	// Stray means that its run has ended without completing.
	Stray bool
}

const strayJob = `runs.status IN ('failed', 'cancelled', 'limit')`

// AddJob records an open job, and returns its number.
func (s *Store) AddJob(ctx context.Context, job Job) (number int64, err error) {
	err = s.transact(ctx, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `INSERT INTO jobs (id, box, run, call, user, terminal, number)
			SELECT ?1, ?2, ?3, ?4, ?5, ?6, coalesce(max(number), 0) + 1 FROM jobs WHERE box = ?2 RETURNING number`,
			job.ID, job.Box, job.Run, job.Call, job.User, job.Terminal).Scan(&number)
	})
	return number, err
}

const selectJobs = `SELECT jobs.id, jobs.box, run, call, conversation, user, number, terminal, seen, NOT open, ` + strayJob + `
	FROM jobs JOIN runs ON runs.id = run `

func scanJob(row scanner) (Job, error) {
	var j Job
	err := row.Scan(&j.ID, &j.Box, &j.Run, &j.Call, &j.Conversation, &j.User, &j.Number, &j.Terminal, &j.Seen, &j.Closed, &j.Stray)
	return j, err
}

// OpenJobs returns the jobs of a box that may still run, oldest first.
func (s *Store) OpenJobs(ctx context.Context, box string) ([]Job, error) {
	return queryAll(ctx, s, scanJob, selectJobs+`WHERE jobs.box = ? AND open ORDER BY number`, box)
}

// ClosedJobs returns the newest of a run's closed jobs, at most limit.
func (s *Store) ClosedJobs(ctx context.Context, run string, limit int) ([]Job, error) {
	return queryAll(ctx, s, scanJob, selectJobs+`WHERE run = ? AND NOT open ORDER BY number DESC LIMIT ?`, run, limit)
}

// JobOfCall returns the job that a call started, or ErrNotFound.
func (s *Store) JobOfCall(ctx context.Context, run, call string) (Job, error) {
	return queryOne(ctx, s, scanJob, selectJobs+`WHERE run = ? AND call = ? ORDER BY number DESC`, run, call)
}

// BoxesWithStrayJobs returns the boxes that have an open job which is stray.
func (s *Store) BoxesWithStrayJobs(ctx context.Context) ([]Box, error) {
	return queryAll(ctx, s, scanBox, `SELECT `+boxColumns+` FROM boxes WHERE id IN
		(SELECT jobs.box FROM jobs JOIN runs ON runs.id = run WHERE open AND `+strayJob+`)`)
}

// CloseJob notes that a job is no longer to be waited for.
func (s *Store) CloseJob(ctx context.Context, id string) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE jobs SET open = 0 WHERE id = ?`, id)
	return err
}
