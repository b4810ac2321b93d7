package devbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"devgate/internal/store"
)

// Fork makes a box for thread like that of from, and has transfer fill its workspace.
func (m *Manager) Fork(ctx context.Context, from Ref, thread string, transfer func(ctx context.Context, from, to *Box) error, progress io.Writer) error {
	if err := CheckThread(thread); err != nil {
		return err
	}
	source, err := m.load(ctx, from)
	if err != nil {
		return err
	}
	if err := m.checkMayUse(from.Owner, source.TemplateName); err != nil {
		return err
	}
	to := Ref{from.Owner, thread}
	return m.reporting(ctx, progress, func(progress io.Writer) error {
		return m.inTurn(ctx, to, func(ctx context.Context, e *entry) error {
			if _, err := m.load(ctx, to); !errors.Is(err, ErrNotFound) {
				return cmp.Or(err, failure(ErrExists, "thread %s has a box already; choose another name, or `box rm` it first", thread))
			}
			if from == to { // removed since it was looked up; Read would wait for this very turn
				return noBox(from)
			}
			return m.createLike(ctx, e, source, func(ctx context.Context, target *Box) error {
				return m.Read(ctx, from, func(ctx context.Context, origin *Box) error { return transfer(ctx, origin, target) })
			}, progress)
		})
	})
}

// Read lends out a box without starting it. One that is stopped is read by a temporary guest, with no network,
// binds or hooks. Its lock is held meanwhile, so read must not wait for a client.
func (m *Manager) Read(ctx context.Context, ref Ref, read func(context.Context, *Box) error) error {
	e := m.acquire(ref)
	if box := m.beginUse(e); box != nil {
		defer box.Close()
		return read(ctx, box)
	}
	defer m.release(e)
	var running *Box
	err := m.withBox(ctx, ref, func(work context.Context, e *entry, record store.Box) error {
		record, err := m.refresh(work, e, record)
		if err != nil {
			return err
		}
		if running = m.beginUse(m.acquire(ref)); running != nil {
			return nil
		}
		m.release(e)
		work, cancel := context.WithCancelCause(work)
		defer cancel(nil)
		defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
		done, err := m.admit(work, ref, startReader)
		if err != nil {
			return err
		}
		defer done()
		return m.readStopped(work, record, read)
	})
	if running == nil {
		return err
	}
	defer running.Close()
	return read(ctx, running)
}

var errNoWorkspace = errors.New("no workspace")

func (m *Manager) readStopped(ctx context.Context, record store.Box, read func(context.Context, *Box) error) error {
	backend, err := m.backend(record.Backend)
	if err != nil {
		return err
	}
	status, err := m.inspect(ctx, backend, record)
	if err != nil {
		return err
	}
	if !status.WorkspaceExists {
		return failure(errNoWorkspace, "the workspace of thread %s was deleted outside devgate; restore a snapshot, or `box rm` it", record.Thread)
	}
	reader := record
	reader.Container, reader.Token = store.NewID(), rand.Text()
	reader.Template.Workspace = nil
	if reader.Template.Network.Mode = "none"; backend.Check(reader.Template) != nil {
		reader.Template.Network = record.Template.Network
	}
	temporary := resourcesOf(reader)[:1]
	defer m.claim(temporary)()
	if err := m.config.Store.AddResources(ctx, temporary...); err != nil {
		return fmt.Errorf("cannot record a container to read the box with: %w", err)
	}
	defer func() { _ = m.discard(temporary) }()
	spec := m.spec(reader)
	spec.Reader = true
	g, err := bootSpec(ctx, backend, spec, io.Discard)
	if err != nil {
		return err
	}
	defer g.close()
	box := m.borrow(ctx, record, g)
	defer box.Close()
	return read(ctx, box)
}
