package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"devgate/devbox"
	"devgate/internal/link/wire"
	"devgate/internal/store"
)

// workspace is a box as tools use it: with a working directory, and over a link that may drop.
type workspace struct {
	box   *devbox.Box
	boxes *devbox.Manager
	store *store.Store
	dir   string
	// run and conversation are those for which the tools work. A Toolbox has no run.
	run, conversation string
	ended             *endedJobs
	// memory, unless it is nil, is what the file tools find at MemoryFolder.
	memory *memory
}

var (
	errRemoved = errorf(CodeBoxFailed, "the box was removed during the run, and its conversation with it")
	errStopped = errorf(CodeBoxFailed, "the box stopped during the run; `runs resume last` starts it and goes on")
)

const maxPath = 4096

// resolve makes a path absolute. It leaves ".." to the box, which knows where links lead.
func (w *workspace) resolve(name string) (string, error) {
	switch {
	case len(name) > maxPath || strings.Contains(name, "\x00"):
		return "", fmt.Errorf("%.60q is not a path: a path has at most %d bytes, and no NUL", name, maxPath)
	case name == "~" || strings.HasPrefix(name, "~/"):
		name = w.box.Home() + name[1:]
	case !path.IsAbs(name):
		name = w.dir + "/" + name
	}
	if !strings.Contains(name, "..") {
		name = path.Clean(name)
	}
	return name, nil
}

// folder resolves the name of a folder that must exist.
func (w *workspace) folder(ctx context.Context, name string) (string, error) {
	dir, err := w.resolve(name)
	if err != nil {
		return "", err
	}
	var info devbox.FileInfo
	err = w.retry(ctx, func() (err error) {
		info, err = w.box.Stat(ctx, dir)
		return err
	})
	if err == nil && !info.Mode.IsDir() {
		err = fmt.Errorf("%s is not a folder", dir)
	}
	return dir, err
}

// enterWorkdir sets the working directory to the template's workdir, which it makes if need be.
func (w *workspace) enterWorkdir(ctx context.Context) error {
	name := w.box.Template().Workdir
	if name == "" {
		return nil
	}
	dir, err := w.folder(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		if err = w.makeFolder(ctx, dir); err == nil {
			_, err = w.folder(ctx, dir)
		}
	}
	if err != nil && !isFatal(err) {
		return errorf(CodeNotFound, "cannot work in the template's workdir: %v; make that folder, or give --cwd", err)
	}
	w.dir = dir
	return err
}

func (w *workspace) makeFolder(ctx context.Context, dir string) error {
	id, command := store.NewID(), devbox.Script(`mkdir -p "$FOLDER"`)
	command.Env = []string{"FOLDER=" + dir}
	return w.retry(ctx, func() error {
		read, err := w.box.RunJob(ctx, command, devbox.JobRead{ID: id, Wait: time.Minute, Max: 1}, nil)
		if err == nil {
			_, err = read(ctx)
		}
		if err != nil {
			return err
		}
		return w.box.ForgetJob(ctx, id)
	})
}

// retry performs a request that is safe to repeat, again if the link drops. It returns what the guest refused as
// it is, and any other failure as an *Error.
func (w *workspace) retry(ctx context.Context, request func() error) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		err := w.once(ctx, request)
		if !errors.Is(err, devbox.ErrLinkLost) {
			return err
		}
		if attempt == attempts {
			return errorf(CodeBoxFailed, "the link to the box keeps dropping; `box stop` restarts it")
		}
		select {
		case <-time.After(time.Duration(attempt) * 100 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// once is retry for a request that must not be repeated: it returns devbox.ErrLinkLost.
func (w *workspace) once(ctx context.Context, request func() error) error {
	// A request would start a box that has stopped by accident, without the run's commands.
	if err := w.checkRunning(ctx); err != nil {
		return err
	}
	return explain(ctx, request())
}

// explain gives a request's error the form that once promises.
func explain(ctx context.Context, err error) error {
	if _, refused := errors.AsType[*wire.Error](err); refused || err == nil {
		return err
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, devbox.ErrRemoved):
		return errRemoved
	case errors.Is(err, devbox.ErrStopped):
		return errStopped
	case !errors.Is(err, devbox.ErrLinkLost):
		return errorf(CodeBoxFailed, "the box failed: %v", err)
	}
	return err
}

func (w *workspace) checkRunning(ctx context.Context) error {
	info, err := w.boxes.Get(ctx, w.box.Info().Ref)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, devbox.ErrNotFound):
		return errRemoved
	case err != nil:
		return storeFailure(err)
	case !info.Running:
		return errStopped
	}
	return nil
}

func isFatal(err error) bool {
	_, fatal := errors.AsType[*Error](err)
	return fatal
}
