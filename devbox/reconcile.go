package devbox

import (
	"context"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"devgate/internal/store"
)

// maintainEvery is how often times of use are stored, and unfinished removals are tried again.
const maintainEvery = 15 * time.Second

// meterEvery is how closely a running box's time is put in the hour to which it belongs.
const meterEvery = 5 * time.Minute

func (m *Manager) maintain(surveyed bool) {
	reconciled := map[string]bool{}
	for metered := time.Now(); ; {
		if time.Since(metered) > meterEvery {
			metered = time.Now()
			m.report("cannot count box time", m.config.Store.MeterBoxes(m.ctx))
		}
		m.collect(m.ctx)
		names, err := m.config.Store.BackendsInUse(m.ctx)
		m.report("cannot read the store", err)
		for _, name := range names {
			done, tried := reconciled[name]
			if _, known := m.config.Backends[name]; !known && !tried {
				reconciled[name] = true
				m.config.Log.Warn("boxes are on a backend that the config no longer has; put it back under this name", "backend", name)
			} else if _, doubted := m.doubted.LoadAndDelete(name); !done || doubted {
				err := m.reconcile(m.ctx, name)
				if reconciled[name] = err == nil; !tried {
					m.report("cannot check the boxes of backend "+name, err)
				}
			}
		}
		select {
		case <-time.After(maintainEvery):
			m.report("cannot record when boxes were used", m.flushUse(m.ctx))
			surveyed = surveyed || m.surveyAfterRestore()
		case <-m.ctx.Done():
			return
		}
	}
}

// doubt returns err, after which it is not known whether the box runs, and has its backend reconciled again.
func (m *Manager) doubt(record store.Box, err error) error {
	m.doubted.Store(record.Backend, true)
	return err
}

func (m *Manager) report(what string, err error) {
	if err != nil && m.ctx.Err() == nil {
		m.config.Log.Warn(what, "error", err)
	}
}

// reconcile surveys a backend, links its running boxes and corrects their records.
func (m *Manager) reconcile(ctx context.Context, name string) error {
	held, err := m.survey(ctx, name)
	if err != nil {
		return err
	}
	boxes, err := m.config.Store.BoxesOn(ctx, name)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(16)
	for _, box := range boxes {
		if box.Running || held.Containers[box.Container] {
			group.Go(func() error {
				m.recover(Ref{box.Owner, box.Thread}, nil)
				return nil
			})
		}
	}
	return group.Wait()
}

func resourcesOf(record store.Box) []store.Resource {
	return []store.Resource{
		{ID: record.Container, Kind: store.Container, Backend: record.Backend},
		{ID: record.Workspace, Kind: store.Workspace, Backend: record.Backend},
	}
}

// claim keeps collect away from resources until the function that it returns is called.
func (m *Manager) claim(resources []store.Resource) func() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range resources {
		m.claimed[r.ID] = true
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, r := range resources {
			delete(m.claimed, r.ID)
		}
	}
}

// collect removes the resources of work that a crash or a failure cut short.
func (m *Manager) collect(ctx context.Context) {
	loose, err := m.config.Store.LooseResources(ctx)
	m.mu.Lock()
	loose = slices.DeleteFunc(loose, func(r store.Resource) bool { return m.claimed[r.ID] })
	m.mu.Unlock()
	if err != nil || len(loose) == 0 {
		m.report("cannot read the store", err)
		return
	}
	// One may have become a box's between the query and the look at the claims. No claim is taken on an old
	// resource that is loose, so what is loose again now stays so.
	still, err := m.config.Store.LooseResources(ctx)
	m.report("cannot read the store", err)
	down := map[string]bool{}
	for _, r := range loose {
		if !down[r.Backend] && slices.Contains(still, r) {
			down[r.Backend] = m.discard([]store.Resource{r}) != nil
		}
	}
}

// discard removes loose resources in order, and forgets each one that is gone. collect gets the rest.
func (m *Manager) discard(resources []store.Resource) error { return m.discardUnder(m.ctx, resources) }

func (m *Manager) discardUnder(ctx context.Context, resources []store.Resource) error {
	for _, r := range resources {
		if err := m.discardOne(ctx, r); err != nil {
			m.config.Log.Debug("cannot remove a "+r.Kind, "backend", r.Backend, "id", r.ID, "error", err)
			return err
		}
	}
	return nil
}

func (m *Manager) discardOne(ctx context.Context, r store.Resource) error {
	backend, err := m.backend(r.Backend)
	if err != nil {
		return err
	}
	if r.Kind == store.Workspace {
		err = backend.RemoveWorkspace(ctx, r.ID)
	} else if err = backend.RemoveContainer(ctx, r.ID); err == nil {
		err = os.RemoveAll(m.linkDir(r.ID))
	}
	if err != nil {
		return err
	}
	return m.config.Store.DeleteResource(ctx, r.ID)
}
