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

// filler fills an empty workspace.
type filler = func(context.Context, *Box) error

// template returns today's template of this name, with a manifest laid over it, if its backend can serve that.
func (m *Manager) template(name string, manifest *config.Manifest) (config.Template, error) {
	template, ok := m.config.Settings.Get().Templates[name]
	if !ok {
		return template, failure(ErrNotFound, "template %.140q does not exist; the templates are: %s",
			name, strings.Join(slices.Sorted(maps.Keys(m.config.Settings.Get().Templates)), ", "))
	}
	template, err := template.With(manifest)
	if err != nil {
		return template, failure(ErrRefused, "%v", err)
	}
	backend, err := m.backend(template.Backend)
	if err != nil {
		return template, err
	}
	if err := backend.Check(template); err != nil {
		return template, failure(ErrRefused, "template %s: %v", name, err)
	}
	return template, nil
}

// create makes a box during its turn.
func (m *Manager) create(ctx context.Context, e *entry, options Options, progress io.Writer) error {
	record := store.Box{
		TemplateName: cmp.Or(options.Template, m.usualTemplate(e.ref.Owner)),
		Manifest:     options.Manifest, TTL: options.TTL, Labels: options.Labels,
	}
	err := m.checkMayUse(e.ref.Owner, record.TemplateName)
	if err != nil {
		return err
	}
	if record.Template, err = m.template(record.TemplateName, record.Manifest); err != nil {
		return err
	}
	if err := m.CheckBinds(e.ref.Owner, record.Template); err != nil {
		return err
	}
	fill := options.Seed
	if fill == nil {
		if err := m.checkCopies(e.ref.Owner, record.Template); err != nil {
			return err
		}
		fill = func(ctx context.Context, box *Box) error { return m.layOut(ctx, box, progress) }
	}
	return m.createLike(ctx, e, record, fill, progress)
}

// createLike makes e's box with the template, lifetime and labels of record.
func (m *Manager) createLike(ctx context.Context, e *entry, record store.Box, fill filler, progress io.Writer) error {
	record.ID, record.Owner, record.Thread, record.Backend = store.NewID(), e.ref.Owner, e.ref.Thread, record.Template.Backend
	record.Created, record.Disk = time.Now(), 0
	done, err := m.admit(ctx, e.ref, startNew)
	if err != nil {
		return err
	}
	defer done()
	warm, err := m.provision(ctx, e, record, fill, progress)
	kind := "new"
	if warm {
		kind = "warm"
	}
	if m.noteStart(ctx, record.Backend, kind, record.Created, err); err != nil {
		return err
	}
	m.config.Log.Info("box made", "owner", record.Owner, "thread", record.Thread, "box", record.ID, "template", record.TemplateName, "warm", warm)
	return nil
}

// provision gives a box a new container, and with fill a new workspace too, during its turn, and tells whether they
// came from a pool.
func (m *Manager) provision(ctx context.Context, e *entry, record store.Box, fill filler, progress io.Writer) (warm bool, err error) {
	record.Running, record.Notice = true, ""
	p := m.poolFor(record.TemplateName, record.Template)
	if p == nil || fill == nil {
		return false, m.provisionCold(ctx, e, record, fill, progress)
	}
	w := m.claimWarm(ctx, p, record)
	if w == nil {
		err = m.provisionCold(ctx, e, record, fill, progress)
	} else {
		defer w.release()
		record.Container, record.Workspace, record.Token = w.record.Container, w.record.Workspace, w.record.Token
		if err = m.complete(ctx, e, record, w.guest, fill, progress); err != nil {
			_ = m.discard(resourcesOf(record))
		}
	}
	if err == nil {
		p.served(w != nil)
	}
	return w != nil, err
}

func (m *Manager) provisionCold(ctx context.Context, e *entry, record store.Box, fill filler, progress io.Writer) error {
	backend, err := m.backend(record.Backend)
	if err != nil {
		return err
	}
	record.Container, record.Token = store.NewID(), rand.Text()
	fresh := resourcesOf(record)[:1]
	if fill != nil {
		record.Workspace = store.NewID()
		fresh = resourcesOf(record)
	}
	defer m.claim(fresh)()
	if err := m.config.Store.AddResources(ctx, fresh...); err != nil {
		return fmt.Errorf("cannot record the box: %w", err)
	}
	g, err := m.boot(ctx, backend, record, progress)
	if err == nil {
		err = m.complete(ctx, e, record, g, fill, progress)
	}
	if err != nil {
		_ = m.discard(fresh)
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// complete fills and sets up a container that has started, and gives it to e. The record is written only once all is
// whole, so a failure or a crash leaves the box as it was, and loose resources.
func (m *Manager) complete(ctx context.Context, e *entry, record store.Box, g guest, fill filler, progress io.Writer) (err error) {
	if fill != nil {
		box := m.borrow(ctx, record, g)
		err = fill(ctx, box)
		box.Close()
	}
	if err == nil {
		err = m.runHooks(ctx, record, g, setupHooks(record), progress)
	}
	if err == nil {
		record.Engine, err = m.engineOf(ctx, record.Backend)
	}
	if err = cmp.Or(err, ctx.Err()); err == nil {
		// Once begun, the write must not be cut short, or its outcome would be unknown.
		record.Used = time.Now()
		if err = m.config.Store.PutBox(context.WithoutCancel(ctx), record); err != nil {
			err = fmt.Errorf("cannot record the box: %w", err)
		}
	}
	if err != nil {
		g.close()
		return cmp.Or(context.Cause(ctx), err)
	}
	if fill != nil { // a new box has no uses yet
		e.interrupt(errRestored)
	}
	e.detach().close()
	m.attach(e, record, g)
	m.retag(e.ref)
	return nil
}

// replace is provision for a box that exists. It then removes what the box had before.
func (m *Manager) replace(ctx context.Context, e *entry, record store.Box, fill filler, progress io.Writer) error {
	old := resourcesOf(record)
	if fill == nil {
		old = old[:1]
	}
	done, err := m.admit(ctx, e.ref, startExisting)
	if err != nil {
		return err
	}
	defer done()
	defer m.claim(old)()
	if _, err := m.provision(ctx, e, record, fill, progress); err != nil {
		return err
	}
	_ = m.discard(old)
	return nil
}

// Rebuild gives a box's workspace a new container, from today's template. If that fails, the box is left stopped
// with its old container.
func (m *Manager) Rebuild(ctx context.Context, ref Ref, progress io.Writer) error {
	defer m.hurry(ref)()
	return m.changeBox(ctx, ref, progress, func(ctx context.Context, e *entry, record store.Box, progress io.Writer) error {
		if err := m.checkMayUse(ref.Owner, record.TemplateName); err != nil {
			return err
		}
		template, err := m.template(record.TemplateName, record.Manifest)
		if err != nil {
			return err
		}
		if template.Backend != record.Backend {
			return failure(ErrRefused, "template %s is now on the backend %s, and this box is on %s; "+
				"move its files with `snapshot create` and `box create --snapshot`", record.TemplateName, template.Backend, record.Backend)
		}
		if err := m.CheckBinds(record.Owner, template); err != nil {
			return err
		}
		if err := m.stop(ctx, e, record, m.detachForHooks(ctx, e, record), errRebuilt, progress); err != nil {
			return err
		}
		record.Template = template
		return m.replace(ctx, e, record, nil, progress)
	})
}

// Restore gives a box a new workspace, which seed fills, and a new container. Once seed has succeeded, the box is
// stopped and lent to keep, unless that is nil or the box has lost its workspace. The box keeps its old workspace
// and container unless all of that succeeds.
func (m *Manager) Restore(ctx context.Context, ref Ref, seed, keep func(context.Context, *Box) error, progress io.Writer) error {
	return m.changeBox(ctx, ref, progress, func(ctx context.Context, e *entry, record store.Box, progress io.Writer) error {
		if keep == nil {
			return m.replace(ctx, e, record, seed, progress)
		}
		if err := m.locate(ctx, e, record); err != nil {
			return err
		}
		return m.replace(ctx, e, record, func(ctx context.Context, box *Box) error {
			if err := seed(ctx, box); err != nil {
				return err
			}
			// Stopped first, or what is written meanwhile would be in neither.
			if err := m.halt(ctx, e, record, e.detach(), errRestored); err != nil {
				return err
			}
			if err := m.readStopped(ctx, record, keep); !errors.Is(err, errNoWorkspace) {
				return err
			}
			return nil
		}, progress)
	})
}
