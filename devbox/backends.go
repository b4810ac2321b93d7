package devbox

import (
	"context"
	"fmt"
	"sync"

	"devgate/internal/store"
)

// backends holds the backends by name, and what is known of their engines.
type backends struct {
	byName map[string]Backend
	// engines has, by backend, what Engine last returned.
	engines sync.Map
	// doubted holds the names of backends that are to be reconciled again.
	doubted sync.Map
}

func (b *backends) get(name string) (Backend, error) {
	if backend, ok := b.byName[name]; ok {
		return backend, nil
	}
	return nil, fmt.Errorf("the backend %q is no longer in the gateway's config; its operator must put it back", name)
}

// doubt returns err, after which it is not known whether the box runs, and has its backend reconciled again.
func (b *backends) doubt(record store.Box, err error) error {
	b.doubted.Store(record.Backend, true)
	return err
}

func (b *backends) doubtAll() {
	for name := range b.byName {
		b.doubted.Store(name, true)
	}
}

// engineOf returns what a backend called its engine when it was last asked.
func (b *backends) engineOf(ctx context.Context, name string) (string, error) {
	if engine, ok := b.engines.Load(name); ok {
		return engine.(string), nil
	}
	return b.askEngine(ctx, name)
}

func (b *backends) askEngine(ctx context.Context, name string) (string, error) {
	backend, err := b.get(name)
	if err != nil {
		return "", err
	}
	engine, err := backend.Engine(ctx)
	if err == nil {
		b.engines.Store(name, engine)
	}
	return engine, err
}

// checkEngine refuses a box whose workspace its backend lacks, unless that is the engine that had it.
func (b *backends) checkEngine(ctx context.Context, record store.Box) error {
	engine, err := b.askEngine(ctx, record.Backend)
	if err != nil || engine == record.Engine {
		return err
	}
	was := "it may be on another engine"
	if record.Engine != "" {
		was = "it was on " + record.Engine
	}
	return failure(errElsewhere, "the backend %s now leads to %s, which does not have the workspace of thread %s; %s. "+
		"Have the gateway's operator point the backend back. If the workspace is gone for good, `box rm --force %[3]s` forgets the box",
		record.Backend, engine, record.Thread, was)
}
