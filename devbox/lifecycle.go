package devbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"devgate/internal/config"
	"devgate/internal/store"
)

func (m *Manager) template(name string) (config.Template, error) {
	template, ok := m.config.Templates[name]
	if !ok {
		return template, failure(ErrNotFound, "template %.140q does not exist; the templates are: %s",
			name, strings.Join(slices.Sorted(maps.Keys(m.config.Templates)), ", "))
	}
	return template, nil
}

// create makes a box during its turn. The box is recorded only once its guest answers, so a failure or a crash
// leaves nothing but loose resources.
func (m *Manager) create(ctx context.Context, e *entry, options Options, progress io.Writer) error {
	name := cmp.Or(options.Template, "default")
	template, err := m.template(name)
	if err != nil {
		return err
	}
	backend, err := m.backend(template.Backend)
	if err != nil {
		return err
	}
	if err := backend.Check(template); err != nil {
		return fmt.Errorf("template %s: %w", name, err)
	}
	now := time.Now()
	record := store.Box{
		ID: store.NewID(), Owner: e.ref.Owner, Thread: e.ref.Thread, Backend: template.Backend,
		Container: store.NewID(), Workspace: store.NewID(), Token: rand.Text(),
		TemplateName: name, Template: template, Running: true, Created: now, Used: now,
	}
	resources := resourcesOf(record)
	defer m.claim(resources)()
	if err := m.config.Store.AddResources(ctx, resources...); err != nil {
		return fmt.Errorf("cannot record the box: %w", err)
	}
	guest, err := m.boot(ctx, backend, record, progress)
	if err == nil {
		if err = m.config.Store.PutBox(ctx, record); err != nil {
			guest.link.Close()
		}
	}
	if err != nil {
		_ = m.discard(ctx, resources)
		return err
	}
	m.config.Log.Info("box made", "owner", record.Owner, "thread", record.Thread, "box", record.ID, "template", name)
	m.attach(e, record, guest)
	return nil
}

// boot makes what is missing of a box's resources, and starts and links its guest.
func (m *Manager) boot(ctx context.Context, backend Backend, record store.Box, progress io.Writer) (guest, error) {
	spec := m.spec(record)
	if err := makeLinkDir(spec.LinkDir); err != nil {
		return guest{}, err
	}
	if err := backend.Create(ctx, spec, progress); err != nil {
		return guest{}, err
	}
	return connect(ctx, backend, spec, true)
}

// wake gets a box that exists running and linked, during its turn, and tells what happened to it meanwhile.
func (m *Manager) wake(ctx context.Context, e *entry, record store.Box, progress io.Writer) error {
	before := record
	linked := e.liveLink(record.ID) != nil
	var guest guest
	if !linked {
		backend, err := m.backend(record.Backend)
		if err != nil {
			return err
		}
		status, err := backend.Inspect(ctx, m.spec(record))
		if err != nil {
			return err
		}
		record.Notice = harm(record, status)
		if guest, err = m.boot(ctx, backend, record, progress); err != nil {
			return err
		}
	}
	if record.Notice != "" {
		_, _ = fmt.Fprintf(progress, "devgate: %s\n", record.Notice)
	}
	record.Running, record.Notice = true, ""
	if !before.Running || before.Notice != "" {
		// On a full disk the user still gets in, to make room. Reconciling mends the record.
		if err := m.config.Store.PutBox(ctx, record); err != nil {
			m.config.Log.Error("cannot record that a box runs", "box", record.ID, "error", err)
		}
	}
	if linked {
		e.mu.Lock()
		e.record = record
		e.mu.Unlock()
	} else {
		m.attach(e, record, guest)
	}
	return nil
}

// harm returns what a box's next user must be told, given how its backend found it.
func harm(record store.Box, status Status) string {
	switch {
	case !status.WorkspaceExists:
		return "this box's workspace was deleted outside devgate, so it starts empty"
	case !status.Exists:
		return "this box's container was removed outside devgate; it has a new one with the same workspace"
	case status.Running || !record.Running:
		return record.Notice
	case status.OutOfMemory:
		return "this box ran out of memory and was started again; its files are kept, and its processes are gone"
	}
	return "this box had stopped unexpectedly and was started again; its files are kept, and its processes are gone"
}

// Stop ends every process of a box and keeps its files. Any use starts it again.
func (m *Manager) Stop(ctx context.Context, ref Ref) error {
	return m.withBox(ctx, ref, m.stop)
}

func (m *Manager) stop(ctx context.Context, e *entry, record store.Box) error {
	backend, err := m.backend(record.Backend)
	if err != nil {
		return err
	}
	if link := e.detach(); link != nil {
		defer link.Close()
	}
	// Recorded first, so that a crash does not make this look like an accident.
	stopped := record
	stopped.Running = false
	if err := m.config.Store.PutBox(ctx, stopped); err != nil {
		return err
	}
	if err := backend.Stop(ctx, record.Container); err != nil {
		return errors.Join(err, m.config.Store.PutBox(ctx, record))
	}
	m.config.Log.Info("box stopped", "owner", record.Owner, "thread", record.Thread, "box", record.ID)
	return nil
}

// Remove deletes a box and its workspace. A box in use gives ErrBusy, unless force ends those uses.
func (m *Manager) Remove(ctx context.Context, ref Ref, force bool) error {
	return m.withBox(ctx, ref, func(ctx context.Context, e *entry, record store.Box) error {
		if !force {
			if err := e.awaitUnused(); err != nil {
				return err
			}
		}
		if link := e.detach(); link != nil {
			defer link.Close()
		}
		resources := resourcesOf(record)
		defer m.claim(resources)()
		if err := m.config.Store.DeleteBox(ctx, record.ID); err != nil {
			return err
		}
		e.mu.Lock()
		for u := range e.uses {
			u.cancel(ErrRemoved)
		}
		e.mu.Unlock()
		m.config.Log.Info("box removed", "owner", record.Owner, "thread", record.Thread, "box", record.ID)
		if err := m.discard(ctx, resources); err != nil {
			return fmt.Errorf("the box is gone, but its files remain until the gateway can delete them: %w", err)
		}
		return nil
	})
}

// awaitUnused gives a use that is just ending, such as a script's previous command, a moment to end.
func (e *entry) awaitUnused() error {
	for deadline := time.Now().Add(time.Second); e.useCount() > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return failure(ErrBusy, "the box of thread %s is in use by a login or a run; end that, or add --force", e.ref.Thread)
		}
	}
	return nil
}
