package devbox

import (
	"context"
	"fmt"
	"io"
	"time"

	"devgate/internal/printable"
	"devgate/internal/store"
)

// boot makes what is missing of a box's resources, and starts and links its guest.
func (m *Manager) boot(ctx context.Context, backend Backend, record store.Box, progress io.Writer) (guest, error) {
	spec, err := m.startSpec(record)
	if err != nil {
		return guest{}, err
	}
	return bootSpec(ctx, backend, spec, progress)
}

func bootSpec(ctx context.Context, backend Backend, spec Spec, progress io.Writer) (guest, error) {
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
	before, began := record, time.Now()
	linked := e.liveLink(record.ID) != nil
	var g guest
	if !linked {
		backend, err := m.backend(record.Backend)
		if err != nil {
			return err
		}
		status, err := m.inspect(ctx, backend, record)
		if err != nil {
			m.noteStart(ctx, record.Backend, "existing", began, err)
			return err
		}
		if !status.Running {
			done, err := m.admit(ctx, e.ref, startExisting)
			if err != nil {
				return err
			}
			defer done()
		}
		record.Notice = harm(record, status)
		boot := func(ctx context.Context) (guest, error) { return m.boot(ctx, backend, record, progress) }
		if status.Running {
			g, err = e.reconnect(ctx, boot)
		} else {
			g, err = boot(ctx)
			m.noteStart(ctx, record.Backend, "existing", began, err)
		}
		if err != nil {
			return m.doubt(record, err)
		}
		// The workspace matters more than the set-up, so the user gets in either way.
		if !status.Exists || status.Ephemeral && !status.Running {
			if err := m.runHooks(ctx, record, g, setupHooks(record), progress); err != nil {
				_, _ = fmt.Fprintf(progress, "devgate: %s\n", printable.Log(err.Error()))
			}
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
		m.attach(e, record, g)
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
	case status.Ephemeral:
		if status.OutOfMemory {
			status.Complaint = "it ran out of memory"
		}
		return "this box had stopped unexpectedly (" + status.Complaint + ") and was started again; its workspace is kept, and its processes and other files are gone"
	case status.OutOfMemory:
		return "this box ran out of memory and was started again; its files are kept, and its processes are gone"
	}
	return "this box had stopped unexpectedly and was started again; its files are kept, and its processes are gone"
}
