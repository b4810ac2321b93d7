package devbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"devgate/internal/printable"
	"devgate/internal/store"
	"devgate/internal/wire"
)

// Why a box's processes end, for those who are using it.
var (
	errStopped  = failure(ErrStopped, "the box stopped, because of `box stop`; connect again to go on")
	errRebuilt  = errors.New("the box stopped, because of `box rebuild`; connect again to go on")
	errRestored = errors.New("the box stopped, because of `snapshot restore`; connect again to go on")
)

// Stop ends every process of a box and keeps its files. Any use starts it again.
func (m *Manager) Stop(ctx context.Context, ref Ref, progress io.Writer) error {
	defer m.hurry(ref)()
	return m.changeBox(ctx, ref, progress, func(ctx context.Context, e *entry, record store.Box, progress io.Writer) error {
		return m.stop(ctx, e, record, m.detachForHooks(ctx, e, record), errStopped, progress)
	})
}

// detachForHooks is detach for a box whose before_stop is to run, which needs a link also right after a restart.
func (m *Manager) detachForHooks(ctx context.Context, e *entry, record store.Box) guest {
	if len(record.Template.BeforeStop) > 0 {
		_, err := m.refresh(ctx, e, record)
		m.report("cannot run before_stop in the box "+record.ID, err)
	}
	return e.detach()
}

// stop stops a box during its turn. g is its link, already detached.
func (m *Manager) stop(ctx context.Context, e *entry, record store.Box, g guest, why error, progress io.Writer) error {
	defer g.close()
	backend, err := m.backend(record.Backend)
	if err != nil {
		return err
	}
	stopped := record
	stopped.Running = false
	m.beforeStop(ctx, record, g, progress)
	if usage := measure(ctx, g.link); usage != nil && usage.Disk >= 0 {
		stopped.Disk = usage.Disk
	}
	// Recorded first, so that a crash does not make this look like an accident.
	if err := m.config.Store.PutBox(ctx, stopped); err != nil {
		return err
	}
	e.interrupt(why)
	if err := backend.Stop(ctx, record.Container); err != nil {
		e.interrupt(nil)
		return m.doubt(record, errors.Join(err, m.config.Store.PutBox(m.ctx, record)))
	}
	m.config.Log.Info("box stopped", "owner", e.ref.Owner, "thread", e.ref.Thread, "box", record.ID)
	return nil
}

// beforeStop runs a box's hooks. One that fails must not make a box impossible to stop.
func (m *Manager) beforeStop(ctx context.Context, record store.Box, g guest, progress io.Writer) {
	if !g.alive() {
		return
	}
	if err := m.runHooks(ctx, record, g, beforeStopHooks(record), progress); err != nil {
		m.config.Log.Warn("before_stop failed", "owner", record.Owner, "thread", record.Thread, "error", err)
		_, _ = fmt.Fprintf(progress, "devgate: %s; the box stops all the same\n", printable.Log(err.Error()))
	}
}

// Remove deletes a box and its workspace. A box in use gives ErrBusy. With force, its uses and any work on it,
// such as a setup, are ended, and no hook runs.
func (m *Manager) Remove(ctx context.Context, ref Ref, force bool, progress io.Writer) error {
	defer m.hurry(ref)()
	if force {
		e := m.acquire(ref)
		defer m.release(e)
		e.mu.Lock()
		if e.abort != nil {
			e.abort(ErrRemoved)
		}
		e.mu.Unlock()
	}
	return m.changeBox(ctx, ref, progress, func(ctx context.Context, e *entry, record store.Box, progress io.Writer) error {
		if _, lost := m.backend(record.Backend); lost != nil {
			return m.removeStranded(record, force, lost, progress)
		}
		if force {
			return m.remove(e, record, e.detach())
		}
		if err := e.awaitUnused(); err != nil {
			return err
		}
		if err := m.checkTerminalsIdle(ctx, e, record); err != nil {
			return err
		}
		g := e.detach()
		m.beforeStop(ctx, record, g, progress)
		return m.remove(e, record, g)
	})
}

// removeStranded is Remove for a box whose backend is lost. collect deletes its files should that come back.
func (m *Manager) removeStranded(record store.Box, force bool, lost error, progress io.Writer) error {
	if !force {
		return failure(ErrRefused, "%v, or --force forgets the box and leaves its files until then", lost)
	}
	if err := m.config.Store.DeleteBox(m.ctx, record.ID); err != nil {
		return err
	}
	m.config.Log.Info("box removed", "owner", record.Owner, "thread", record.Thread, "box", record.ID)
	_, _ = fmt.Fprintf(progress, "devgate: the box is removed, and its files will be once the backend %q is back in the gateway's config\n", record.Backend)
	return nil
}

// remove deletes a box during its turn. g is its link, already detached.
func (m *Manager) remove(e *entry, record store.Box, g guest) error {
	defer g.close()
	resources := resourcesOf(record)
	defer m.claim(resources)()
	if err := m.config.Store.DeleteBox(m.ctx, record.ID); err != nil {
		return err
	}
	e.mu.Lock()
	for u := range e.uses {
		u.cancel(ErrRemoved)
	}
	e.mu.Unlock()
	m.config.Log.Info("box removed", "owner", record.Owner, "thread", record.Thread, "box", record.ID)
	if err := m.discard(resources); err != nil {
		return fmt.Errorf("the box is gone, but its files remain until the gateway can delete them: %w", err)
	}
	return nil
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

// checkTerminalsIdle fails if a terminal of the box has a foreground job, or if that cannot be told.
func (m *Manager) checkTerminalsIdle(ctx context.Context, e *entry, record store.Box) error {
	_, err := m.refresh(ctx, e, record)
	var terminals []Terminal
	if link := e.liveLink(record.ID); link != nil {
		terminals, err = wire.OpListTerminals.Call(ctx, link, "", wire.None{})
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether the box is in use, and --force does not ask: %w", err)
	}
	for _, terminal := range terminals {
		if terminal.Foreground != "" {
			return failure(ErrBusy, "the box of thread %s is in use by the terminal %.80q; end that with `term kill`, or add --force",
				e.ref.Thread, terminal.Name)
		}
	}
	return nil
}
