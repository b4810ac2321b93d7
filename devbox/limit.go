package devbox

import "context"

// A Limiter is a Backend that can give the default limits to a container that was made without them.
type Limiter interface {
	// Limit does that, also while the container runs.
	Limit(ctx context.Context, spec Spec) error
}

func (m *Manager) limit(ctx context.Context, backend Backend, spec Spec) {
	if limiter, ok := backend.(Limiter); ok {
		m.report("a box runs without limits", limiter.Limit(ctx, spec))
	}
}
