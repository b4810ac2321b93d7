package agent

import (
	"context"
	"errors"
	"time"
)

// checkTokens fails once an owner has used their tokens of the day.
func (r *Runner) checkTokens(ctx context.Context, owner string) error {
	limit := r.config.Settings.Get().QuotaOf(owner).TokensPerDay
	if limit == 0 {
		return nil
	}
	used, err := r.config.Store.TokensSince(ctx, owner, time.Now().Truncate(24*time.Hour))
	switch {
	case err != nil:
		return storeFailure(err)
	case used >= limit:
		return errorf(CodeQuota, "you have used %d tokens today, and your limit is %d; try again after 00:00 UTC", used, limit)
	}
	return nil
}

// checkRuns fails unless an owner may have one more run going. It needs mu.
func (r *Runner) checkRuns(owner string) error {
	limit, going := r.config.Settings.Get().QuotaOf(owner).Runs, int64(0)
	for conversation := range r.queues {
		if conversation.Owner == owner {
			going++
		}
	}
	if limit > 0 && going >= limit {
		return errorf(CodeQuota, "you have reached your limit of runs at once (%d); queue with --wait, or see `runs ls` and `runs cancel`", limit)
	}
	return nil
}

// enqueuePatiently is enqueue, for as long as the run's Wait if its owner has too many runs.
func (r *Runner) enqueuePatiently(run *Run) error {
	const pause = 200 * time.Millisecond
	for {
		err := r.enqueue(run)
		if failure, ok := errors.AsType[*Error](err); !ok || failure.Code != CodeQuota || run.request.Wait <= 0 {
			return err
		}
		select {
		case <-time.After(pause):
			run.request.Wait -= pause
		case <-run.ctx.Done():
			return context.Cause(run.ctx)
		}
	}
}
