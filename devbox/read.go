package devbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"devgate/internal/store"
)

// reader gets at the files of a box, whether it runs or not.
type reader struct {
	*base
	opener *opener
}

// Read lends out a box without starting it. One that is stopped is read by a temporary guest, with no network,
// binds or hooks. Its lock is held meanwhile, so read must not wait for a client.
func (r *reader) Read(ctx context.Context, ref Ref, read func(context.Context, *Box) error) error {
	e := r.boxes.acquire(ref)
	defer r.boxes.release(e)
	if box := r.opener.beginUse(e); box != nil {
		defer box.Close()
		return read(ctx, box)
	}
	var running *Box
	err := r.boxes.withBox(ctx, ref, func(work context.Context, e *entry, record store.Box) error {
		record, err := r.linker.refresh(work, e, record)
		if err != nil {
			return err
		}
		if running = r.opener.beginUse(e); running != nil {
			return nil
		}
		work, cancel := context.WithCancelCause(work)
		defer cancel(nil)
		defer context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })()
		done, err := r.admission.admit(work, ref, startReader)
		if err != nil {
			return err
		}
		defer done()
		return r.readStopped(work, record, read)
	})
	if running == nil {
		return err
	}
	defer running.Close()
	return read(ctx, running)
}

var errNoWorkspace = errors.New("no workspace")

func (r *reader) readStopped(ctx context.Context, record store.Box, read func(context.Context, *Box) error) error {
	backend, err := r.backends.get(record.Backend)
	if err != nil {
		return err
	}
	status, err := r.driver.inspect(ctx, backend, record)
	if err != nil {
		return err
	}
	if !status.WorkspaceExists {
		return failure(errNoWorkspace, "the workspace of thread %s was deleted outside devgate; restore a snapshot, or `box rm` it", record.Thread)
	}
	copied := record
	copied.Container, copied.Token = store.NewID(), rand.Text()
	copied.Template.Workspace = nil
	if copied.Template.Network.Mode = "none"; backend.Check(copied.Template) != nil {
		copied.Template.Network = record.Template.Network
	}
	temporary := resourcesOf(copied)[:1]
	if err := r.ledger.reserve(ctx, temporary); err != nil {
		return fmt.Errorf("cannot record a container to read the box with: %w", err)
	}
	defer r.ledger.unclaim(temporary)
	defer func() { _ = r.ledger.discard(temporary) }()
	spec := r.driver.spec(copied)
	spec.Reader = true
	g, err := bootSpec(ctx, backend, spec, io.Discard)
	if err != nil {
		return err
	}
	defer g.close()
	box := borrow(ctx, r.reporter.describe(record), record.Template, g)
	defer box.Close()
	return read(ctx, box)
}
