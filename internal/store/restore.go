package store

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// RestoreMark is a file that a restore keeps in the state directory while that is part old and part new.
const RestoreMark = "restore-unfinished"

// CheckRestore returns an error if a restore into dir was cut short.
func CheckRestore(dir string) error {
	if _, err := os.Lstat(filepath.Join(dir, RestoreMark)); err == nil {
		return fmt.Errorf("a restore into %s was cut short; run `devgate restore` again", dir)
	}
	return nil
}

// Restored takes from a backup's database all that would have a gateway delete or repeat something on the strength
// of what was true only when it was made.
func (s *Store) Restored(ctx context.Context, made time.Time) error {
	return s.batch(ctx, func(exec execFunc) {
		// What was half made or warm may be a user's box or snapshot by now. Forgotten, it is never deleted.
		exec(`
			DELETE FROM resources WHERE id NOT IN (SELECT container FROM boxes UNION ALL SELECT workspace FROM boxes);
			DELETE FROM archives WHERE id NOT IN (SELECT archive FROM snapshots)`)
		// Any box may have been in use until now, and nobody knows for how long it has run.
		exec(`UPDATE boxes SET used_at = max(used_at, ?1), metered_at = ?1`, time.Now().UnixMilli())
		// For Withdraw and AwaitsSurvey.
		exec(`INSERT OR REPLACE INTO meta VALUES (format('gap %d', ?), format('%d', ?)), ('awaits_survey', '')`,
			time.Now().UnixMilli(), made.UnixMilli())
		// A detached run would go on from a step that it has since taken. As a foreground one, it ends as interrupted.
		exec(`UPDATE runs SET state = json_remove(state, '$.detached') WHERE status = 'running' AND json_valid(state)`)
	})
}

// AwaitsSurvey tells whether the store comes from a backup, and its backends may have boxes that it does not know.
func (s *Store) AwaitsSurvey(ctx context.Context) (bool, error) {
	marks, err := queryAll(ctx, s, column[string], `SELECT key FROM meta WHERE key = 'awaits_survey'`)
	return len(marks) > 0, err
}

// Surveyed ends that.
func (s *Store) Surveyed(ctx context.Context) error {
	return s.exec(ctx, `DELETE FROM meta WHERE key = 'awaits_survey'`)
}
