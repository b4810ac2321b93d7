package devbox

import (
	"context"

	"devgate/internal/store"
)

// engineOf returns what a backend called its engine when it was last asked.
func (m *Manager) engineOf(ctx context.Context, name string) (string, error) {
	if engine, ok := m.engines.Load(name); ok {
		return engine.(string), nil
	}
	return m.askEngine(ctx, name)
}

func (m *Manager) askEngine(ctx context.Context, name string) (string, error) {
	backend, err := m.backend(name)
	if err != nil {
		return "", err
	}
	engine, err := backend.Engine(ctx)
	if err == nil {
		m.engines.Store(name, engine)
	}
	return engine, err
}

// inspect is the backend's Inspect, but a workspace counts as deleted only on the engine that had it.
func (m *Manager) inspect(ctx context.Context, backend Backend, record store.Box) (Status, error) {
	status, err := backend.Inspect(ctx, m.spec(record))
	if err == nil && !status.WorkspaceExists {
		err = m.checkEngine(ctx, record)
	}
	return status, err
}

// checkEngine refuses a box whose workspace its backend lacks, unless that is the engine that had it.
func (m *Manager) checkEngine(ctx context.Context, record store.Box) error {
	engine, err := m.askEngine(ctx, record.Backend)
	if err != nil || engine == record.Engine {
		return err
	}
	was := "it may be on another engine"
	if record.Engine != "" {
		was = "it was on " + record.Engine
	}
	return failure(ErrElsewhere, "the backend %s now leads to %s, which does not have the workspace of thread %s; %s. "+
		"Have the gateway's operator point the backend back. If the workspace is gone for good, `box rm --force %[3]s` forgets the box",
		record.Backend, engine, record.Thread, was)
}

// locate is inspect for work that needs no more than the assurance that the box is not elsewhere.
func (m *Manager) locate(ctx context.Context, e *entry, record store.Box) error {
	backend, err := m.backend(record.Backend)
	if err != nil || e.liveLink(record.ID) != nil {
		return err
	}
	// A box that a backend refuses to inspect is there, and must still stop.
	if status, err := backend.Inspect(ctx, m.spec(record)); err != nil || status.WorkspaceExists {
		return nil
	}
	return m.checkEngine(ctx, record)
}
