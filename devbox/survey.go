package devbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"devgate/internal/store"
)

// survey compares what a backend holds with the store. It takes in the boxes that the store has forgotten, notes the
// engine of the others, and mends their tags.
func (m *Manager) survey(ctx context.Context, name string) (Inventory, error) {
	backend, err := m.backend(name)
	if err != nil {
		return Inventory{}, err
	}
	// Listed first: a resource is recorded before it is made, so one that is listed is recorded by now.
	held, err := backend.List(ctx)
	if err != nil || len(held.Workspaces)+len(held.Containers) == 0 {
		return held, err
	}
	engine, err := m.askEngine(ctx, name)
	if err != nil {
		return held, err
	}
	tagged, err := m.readTags(ctx, backend, name)
	if err != nil {
		return held, err
	}
	known, err := m.knownResources(ctx, name)
	if err != nil {
		return held, err
	}
	for _, workspace := range held.Workspaces {
		if found, ok := tagged[workspace]; ok && !known[found.Container] {
			found.Engine = engine
			if err := m.takeIn(ctx, backend, found, known[workspace]); err != nil {
				return held, err
			}
		}
	}
	if err := m.config.Store.RecordEngine(ctx, name, engine, held.Workspaces); err != nil {
		return held, err
	}
	return held, errors.Join(m.mendTags(ctx, name, held, tagged), m.reportUnknown(ctx, name, held))
}

func (m *Manager) readTags(ctx context.Context, backend Backend, name string) (map[string]store.Box, error) {
	if m.config.Tags == nil {
		return nil, nil
	}
	tags, err := backend.Tags(ctx)
	tagged := map[string]store.Box{}
	for workspace, text := range tags {
		if found, ok := m.unseal(name, workspace, text); ok {
			tagged[workspace] = found
		}
	}
	return tagged, err
}

func (m *Manager) knownResources(ctx context.Context, name string) (map[string]bool, error) {
	resources, err := m.config.Store.Resources(ctx, name)
	known := map[string]bool{}
	for _, r := range resources {
		known[r.ID] = true
	}
	return known, err
}

func (m *Manager) mendTags(ctx context.Context, name string, held Inventory, tagged map[string]store.Box) error {
	boxes, err := m.config.Store.BoxesOn(ctx, name)
	stale := slices.DeleteFunc(boxes, func(b store.Box) bool {
		t := tagged[b.Workspace]
		return t.ID == b.ID && t.Owner == b.Owner && t.Thread == b.Thread && t.Container == b.Container || !slices.Contains(held.Workspaces, b.Workspace)
	})
	if len(stale) > 0 && m.config.Tags != nil {
		m.background(func() {
			for _, b := range stale {
				m.writeTag(Ref{b.Owner, b.Thread})
			}
		})
	}
	return err
}

func (m *Manager) reportUnknown(ctx context.Context, name string, held Inventory) error {
	known, err := m.knownResources(ctx, name)
	for kind, ids := range map[string][]string{
		store.Container: slices.Collect(maps.Keys(held.Containers)), store.Workspace: held.Workspaces,
	} {
		for _, id := range ids {
			if !known[id] && err == nil {
				m.config.Log.Warn("keeping a "+kind+" that the store does not know", "backend", name, "id", id)
			}
		}
	}
	return err
}

// takeIn records a box that its tag describes, whose container the store does not know. It replaces the record of the
// same box or thread only if what that refers to is gone. Otherwise both are kept, and this one gets a new name.
func (m *Manager) takeIn(ctx context.Context, backend Backend, found store.Box, workspaceKnown bool) error {
	// Its owner may have been renamed since.
	if same, err := m.config.Store.BoxByID(ctx, found.ID); err == nil {
		found.Owner, found.Thread = same.Owner, same.Thread
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	taken := false
	err := m.inTurn(ctx, Ref{found.Owner, found.Thread}, func(_ context.Context, e *entry) error {
		// Asked only now, since a box that was removed after the listing looks forgotten too.
		status, err := backend.Inspect(ctx, m.spec(found))
		if err != nil || !status.WorkspaceExists || workspaceKnown && !status.Exists {
			return err
		}
		old, err := m.load(ctx, e.ref)
		if err == nil {
			taken, err = m.stillThere(ctx, backend, old, found)
		} else if errors.Is(err, ErrNotFound) {
			err = nil
		}
		if err != nil || taken || workspaceKnown && old.Workspace != found.Workspace {
			return err
		}
		found.Running, found.Used = status.Running, time.Now()
		if err := m.config.Store.AdoptBox(ctx, found); err != nil {
			return err
		}
		m.config.Log.Info("box taken back in", "owner", found.Owner, "thread", found.Thread, "box", found.ID)
		return nil
	})
	if err != nil || !taken || workspaceKnown {
		return err
	}
	const roomForThread = 100
	found.ID = store.NewID()
	found.Notice = "this box was found on its backend when its thread, " + found.Thread + ", had another"
	found.Thread = found.Thread[:min(len(found.Thread), roomForThread)] + ".found-" + found.ID[:6]
	return m.takeIn(ctx, backend, found, false)
}

// stillThere tells whether the record old may stand for anything that found does not.
func (m *Manager) stillThere(ctx context.Context, backend Backend, old, found store.Box) (bool, error) {
	if old.Backend != found.Backend {
		return true, nil
	}
	status, err := backend.Inspect(ctx, m.spec(old))
	if old.Workspace == found.Workspace {
		return status.Exists, err
	}
	return status.WorkspaceExists || old.Engine != found.Engine && (old.Engine != "" || old.ID != found.ID), err
}

// surveyAfterRestore looks for boxes that are newer than a restored backup, on every backend that may have some. It
// reports whether none is left to look at.
func (m *Manager) surveyAfterRestore() bool {
	ctx, cancel := context.WithTimeout(m.ctx, 30*time.Second)
	defer cancel()
	if due, err := m.config.Store.AwaitsSurvey(ctx); err != nil || !due {
		return err == nil
	}
	names, err := m.config.Store.BackendsInUse(ctx)
	for _, template := range m.Templates() {
		names = append(names, template.Backend)
	}
	slices.Sort(names)
	var group errgroup.Group
	for _, name := range slices.Compact(names) {
		group.Go(func() error {
			_, err := m.survey(ctx, name)
			return err
		})
	}
	if err = errors.Join(err, group.Wait()); err == nil {
		err = m.config.Store.Surveyed(ctx)
	}
	if err != nil {
		m.config.Log.Debug("cannot look for boxes that are newer than the backup", "error", err)
	}
	return err == nil
}
