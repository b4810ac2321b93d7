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

// surveyor finds on the backends what the store has forgotten.
type surveyor struct{ *base }

// survey compares what a backend holds with the store. It takes in the boxes that the store has forgotten, notes the
// engine of the others, and mends their tags.
func (s *surveyor) survey(ctx context.Context, name string) (Inventory, error) {
	backend, err := s.backends.get(name)
	if err != nil {
		return Inventory{}, err
	}
	// Listed first: a resource is recorded before it is made, so one that is listed is recorded by now.
	held, err := backend.List(ctx)
	if err != nil || len(held.Workspaces)+len(held.Containers) == 0 {
		return held, err
	}
	engine, err := s.backends.askEngine(ctx, name)
	if err != nil {
		return held, err
	}
	tagged, err := s.tagger.readTags(ctx, backend, name)
	if err != nil {
		return held, err
	}
	known, err := s.knownResources(ctx, name)
	if err != nil {
		return held, err
	}
	for _, workspace := range held.Workspaces {
		if found, ok := tagged[workspace]; ok && !known[found.Container] {
			found.Engine = engine
			if err := s.takeIn(ctx, backend, found, known[workspace]); err != nil {
				return held, err
			}
		}
	}
	if err := s.store.RecordEngine(ctx, name, engine, held.Workspaces); err != nil {
		return held, err
	}
	return held, errors.Join(s.tagger.mendTags(ctx, name, held, tagged), s.reportUnknown(ctx, name, held))
}

func (s *surveyor) knownResources(ctx context.Context, name string) (map[string]bool, error) {
	resources, err := s.store.Resources(ctx, name)
	known := map[string]bool{}
	for _, r := range resources {
		known[r.ID] = true
	}
	return known, err
}

func (s *surveyor) reportUnknown(ctx context.Context, name string, held Inventory) error {
	known, err := s.knownResources(ctx, name)
	for kind, ids := range map[string][]string{
		store.Container: slices.Collect(maps.Keys(held.Containers)), store.Workspace: held.Workspaces,
	} {
		for _, id := range ids {
			if !known[id] && err == nil {
				s.log.Warn("keeping a "+kind+" that the store does not know", "backend", name, "id", id)
			}
		}
	}
	return err
}

// takeIn records a box that its tag describes, whose container the store does not know. It replaces the record of the
// same box or thread only if what that refers to is gone. Otherwise both are kept, and this one gets a new name.
func (s *surveyor) takeIn(ctx context.Context, backend Backend, found store.Box, workspaceKnown bool) error {
	// Its owner may have been renamed since.
	if same, err := s.store.BoxByID(ctx, found.ID); err == nil {
		found.Owner, found.Thread = same.Owner, same.Thread
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	taken := false
	err := s.boxes.inTurn(ctx, refOf(found), func(_ context.Context, e *entry) error {
		// Asked only now, since a box that was removed after the listing looks forgotten too.
		status, err := backend.Inspect(ctx, s.driver.spec(found))
		if err != nil || !status.WorkspaceExists || workspaceKnown && !status.Exists {
			return err
		}
		old, err := s.boxes.load(ctx, e.ref)
		if err == nil {
			taken, err = s.stillThere(ctx, backend, old, found)
		} else if errors.Is(err, ErrNotFound) {
			err = nil
		}
		if taken && old.Data != "" && old.Data == found.Data {
			found.Data = store.NewID() // two boxes must not share it
		}
		if err != nil || taken || workspaceKnown && old.Workspace != found.Workspace {
			return err
		}
		found.Running, found.Used = status.Running, time.Now()
		if err := s.store.AdoptBox(ctx, found); err != nil {
			return err
		}
		s.log.Info("box taken back in", "owner", found.Owner, "thread", found.Thread, "box", found.ID)
		return nil
	})
	if err != nil || !taken || workspaceKnown {
		return err
	}
	const roomForThread = 100
	found.ID = store.NewID()
	found.Notice = "this box was found on its backend when its thread, " + found.Thread + ", had another"
	found.Thread = found.Thread[:min(len(found.Thread), roomForThread)] + ".found-" + found.ID[:6]
	return s.takeIn(ctx, backend, found, false)
}

// stillThere tells whether the record old may stand for anything that found does not.
func (s *surveyor) stillThere(ctx context.Context, backend Backend, old, found store.Box) (bool, error) {
	if old.Backend != found.Backend {
		return true, nil
	}
	status, err := backend.Inspect(ctx, s.driver.spec(old))
	if old.Workspace == found.Workspace {
		return status.Exists, err
	}
	return status.WorkspaceExists || old.Engine != found.Engine && (old.Engine != "" || old.ID != found.ID), err
}

// surveyAfterRestore looks for boxes that are newer than a restored backup, on every backend that may have some. It
// reports whether none is left to look at.
func (s *surveyor) surveyAfterRestore() bool {
	ctx, cancel := context.WithTimeout(s.tasks.Context(), 30*time.Second)
	defer cancel()
	if due, err := s.store.AwaitsSurvey(ctx); err != nil || !due {
		return err == nil
	}
	names, err := s.store.BackendsInUse(ctx)
	for _, template := range s.catalog.Templates() {
		names = append(names, template.Backend)
	}
	slices.Sort(names)
	var group errgroup.Group
	for _, name := range slices.Compact(names) {
		group.Go(func() error {
			_, err := s.survey(ctx, name)
			return err
		})
	}
	if err = errors.Join(err, group.Wait()); err == nil {
		err = s.store.Surveyed(ctx)
	}
	if err != nil {
		s.log.Debug("cannot look for boxes that are newer than the backup", "error", err)
	}
	return err == nil
}
