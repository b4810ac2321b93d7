package agent

import "context"

// Vet returns the error that Start would give for a request's agent and model, without starting anything.
func (r *Runner) Vet(ctx context.Context, request Request) error {
	run := r.newRun("", request)
	defer run.cancel(nil)
	if err := run.recall(ctx); err != nil {
		return err
	}
	return run.equip()
}
