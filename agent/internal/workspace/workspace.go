// Package workspace is a box as the agent uses it: its paths, its recorded jobs and the guest's programs, over a link that
// may drop.
package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"devgate/agent/internal/ending"
	"devgate/devbox"
	"devgate/internal/await"
	"devgate/internal/link/wire"
	"devgate/internal/store"
)

// Boxes is what a workspace needs of a *devbox.Manager.
type Boxes interface {
	Get(ctx context.Context, ref devbox.Ref) (devbox.Info, error)
	ReadTerminal(ctx context.Context, ref devbox.Ref, name string) (devbox.Terminal, string, error)
}

// Workspace is a box as tools use it: with a working directory, and over a link that may drop.
type Workspace struct {
	Box *devbox.Box
	Dir string
	// Run and Conversation are those for which the tools work. A Toolbox has no run.
	Run, Conversation string
	// Ended may be shared with other workspaces of the box.
	Ended *EndedJobs

	boxes Boxes
	store *store.Store
}

// New returns a box's home directory.
func New(box *devbox.Box, boxes Boxes, s *store.Store) *Workspace {
	return &Workspace{Box: box, Dir: box.Home(), Ended: &EndedJobs{}, boxes: boxes, store: s}
}

// As returns a copy that acts as another user, or with "" as the box's own.
func (w *Workspace) As(user string) *Workspace {
	other := *w
	other.Box = w.Box.As(user)
	return &other
}

// MaxPath is the most bytes of a path.
const MaxPath = 4096

// CheckPath refuses what no system takes for a path.
func CheckPath(name string) error {
	if len(name) > MaxPath || strings.Contains(name, "\x00") {
		return fmt.Errorf("%.60q is not a path: a path has at most %d bytes, and no NUL", name, MaxPath)
	}
	return nil
}

// Resolve makes a path absolute. It leaves ".." to the box, which knows where links lead.
func (w *Workspace) Resolve(name string) (string, error) {
	switch err := CheckPath(name); {
	case err != nil:
		return "", err
	case name == "~" || strings.HasPrefix(name, "~/"):
		name = w.Box.Home() + name[1:]
	case !path.IsAbs(name):
		name = w.Dir + "/" + name
	}
	if !strings.Contains(name, "..") {
		name = path.Clean(name)
	}
	return name, nil
}

// Folder resolves the name of a folder that must exist.
func (w *Workspace) Folder(ctx context.Context, name string) (string, error) {
	dir, err := w.Resolve(name)
	if err != nil {
		return "", err
	}
	info, err := w.Stat(ctx, dir)
	if err == nil && !info.Mode.IsDir() {
		err = fmt.Errorf("%s is not a folder", dir)
	}
	return dir, err
}

// Stat describes a file, and follows links.
func (w *Workspace) Stat(ctx context.Context, name string) (devbox.FileInfo, error) {
	return fetch(ctx, w, func() (devbox.FileInfo, error) { return w.Box.Stat(ctx, name) })
}

// ReadExports returns what the user's start-up files export. That is nothing for a user whom the box lacks, and with an older guest.
func (w *Workspace) ReadExports(ctx context.Context) (devbox.Exports, error) {
	exports, err := fetch(ctx, w, func() (devbox.Exports, error) { return w.Box.Exports(ctx) })
	if _, refused := errors.AsType[*wire.Error](err); refused {
		return devbox.Exports{}, nil
	}
	return exports, err
}

// Start starts a process in the working directory.
func (w *Workspace) Start(ctx context.Context, command devbox.Command) (*devbox.Process, error) {
	command.Dir = w.Dir
	return fetch(ctx, w, func() (*devbox.Process, error) { return w.Box.Start(ctx, command) })
}

// Dial connects to a TCP address from inside the box.
func (w *Workspace) Dial(ctx context.Context, address string) (devbox.Conn, error) {
	if err := w.CheckRunning(ctx); err != nil {
		return nil, err
	}
	return w.Box.Dial(ctx, "tcp", address)
}

// Scan gives a file's content to use, from the start again if the link drops.
func (w *Workspace) Scan(ctx context.Context, path string, use func(file io.Reader, size int64) error) error {
	return w.retry(ctx, func() error {
		file, info, err := w.Box.OpenFile(ctx, path)
		if err != nil {
			return err
		}
		defer file.Close()
		return use(file, info.Size)
	})
}

// ReadTerminal returns the state and the text of one of the box's terminals.
func (w *Workspace) ReadTerminal(ctx context.Context, name string) (info devbox.Terminal, text string, err error) {
	err = w.retry(ctx, func() (err error) {
		info, text, err = w.boxes.ReadTerminal(ctx, w.Box.Info().Ref, name)
		return err
	})
	return info, text, err
}

// EnterWorkdir sets the working directory to the template's workdir, which it makes if need be.
func (w *Workspace) EnterWorkdir(ctx context.Context) error {
	name := w.Box.Template().Workdir
	if name == "" {
		return nil
	}
	dir, err := w.Folder(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		if err = w.makeFolder(ctx, dir); err == nil {
			_, err = w.Folder(ctx, dir)
		}
	}
	if err != nil && !ending.IsFatal(err) {
		return ending.Errorf(ending.CodeNotFound, "cannot work in the template's workdir: %v; make that folder, or give --cwd", err)
	}
	w.Dir = dir
	return err
}

func (w *Workspace) makeFolder(ctx context.Context, dir string) error {
	id, command := store.NewID(), devbox.Script(`mkdir -p "$FOLDER"`)
	command.Env = []string{"FOLDER=" + dir}
	return w.retry(ctx, func() error {
		read, err := w.Box.RunJob(ctx, command, devbox.JobRead{ID: id, Wait: time.Minute, Max: 1}, nil)
		if err == nil {
			_, err = read(ctx)
		}
		if err != nil {
			return err
		}
		return w.Box.ForgetJob(ctx, id)
	})
}

// retry performs a request that is safe to repeat, again if the link drops. It returns what the guest refused as
// it is, and any other failure as an *Error.
func (w *Workspace) retry(ctx context.Context, request func() error) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		err := w.Once(ctx, request)
		if !errors.Is(err, devbox.ErrLinkLost) {
			return err
		}
		if attempt == attempts {
			return ending.Errorf(ending.CodeBoxFailed, "the link to the box keeps dropping; `box stop` restarts it")
		}
		if err := await.Sleep(ctx, time.Duration(attempt)*100*time.Millisecond); err != nil {
			return err
		}
	}
}

// fetch is retry for a request that has a reply.
func fetch[T any](ctx context.Context, w *Workspace, request func() (T, error)) (reply T, err error) {
	err = w.retry(ctx, func() (err error) {
		reply, err = request()
		return err
	})
	return reply, err
}

// Once performs a request that must not be repeated. Its errors are those of retry, and devbox.ErrLinkLost.
func (w *Workspace) Once(ctx context.Context, request func() error) error {
	// A request would start a box that has stopped by accident, without the run's commands.
	if err := w.CheckRunning(ctx); err != nil {
		return err
	}
	return explain(ctx, request())
}

// explain gives a request's error the form that Once promises.
func explain(ctx context.Context, err error) error {
	if _, refused := errors.AsType[*wire.Error](err); refused || err == nil {
		return err
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, devbox.ErrRemoved):
		return ending.ErrRemoved
	case errors.Is(err, devbox.ErrStopped):
		return ending.ErrStopped
	case !errors.Is(err, devbox.ErrLinkLost):
		return ending.Errorf(ending.CodeBoxFailed, "the box failed: %v", err)
	}
	return err
}

// CheckRunning fails for a box that has stopped or is gone. It asks the store, not the box.
func (w *Workspace) CheckRunning(ctx context.Context) error {
	info, err := w.boxes.Get(ctx, w.Box.Info().Ref)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, devbox.ErrNotFound):
		return ending.ErrRemoved
	case err != nil:
		return ending.StoreFailure(err)
	case !info.Running:
		return ending.ErrStopped
	}
	return nil
}

// Keep saves text of the gateway's in the box for the agent to read, and returns the path. It lasts with the
// workspace, unless the agent's user cannot write there.
func (w *Workspace) Keep(ctx context.Context, name, text string) (string, error) {
	write := func(path, text string) error {
		return w.retry(ctx, func() error { return w.Box.WriteFile(ctx, path, []byte(text)) })
	}
	folder := w.Box.Home() + "/.devgate/runs/"
	path := folder + name
	err := write(folder+".gitignore", "*\n")
	if err == nil {
		err = write(path, text)
	}
	if err != nil && !ending.IsFatal(err) {
		path = "/tmp/devgate-" + name
		err = write(path, text)
	}
	return path, err
}
