package agent

// Vet returns the error that Start would give for a request's agent and model, without starting anything.
func (r *Runner) Vet(request Request) error {
	run, err := r.plan("", request)
	if err == nil {
		run.cancel(nil)
	}
	return err
}
