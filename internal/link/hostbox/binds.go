package hostbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"devgate/internal/link/ownership"
)

// Bind is a folder of this machine in a box's workspace.
type Bind struct {
	Source string
	// Target is relative to the workspace.
	Target string
	Write  bool
	// Guard means that it lies in an earlier bind, where its mount point exists.
	Guard bool
	// UID and GID own Source. All writable binds of a box agree on them.
	UID, GID int
}

// asFound completes a Reader.
func (h Host) asFound(box Box) Box {
	if info, err := os.Lstat(h.workspaceDir(box.Workspace)); err == nil && box.Reader && !isRoots(info) {
		box.found = info
	}
	return box
}

// ids returns the user and group that a box in bubblewrap runs as.
func (b Box) ids() (uid, gid int) {
	if os.Getuid() != 0 {
		return os.Getuid(), os.Getgid()
	}
	if b.found != nil {
		return ownership.Of(b.found)
	}
	for _, bind := range b.Binds {
		if bind.Write {
			return bind.UID, bind.GID
		}
	}
	return unprivilegedID, unprivilegedID
}

// prepareBinds makes the mount points of a box that does not run, and returns bubblewrap's arguments.
func (h Host) prepareBinds(box Box) ([]string, error) {
	if len(box.Binds) == 0 {
		return nil, nil
	}
	workspace, err := os.OpenRoot(h.workspaceDir(box.Workspace))
	if err != nil {
		return nil, err
	}
	defer workspace.Close()
	uid, gid := box.ids()
	var arguments []string
	for _, bind := range box.Binds {
		flag := "--ro-bind"
		if bind.Write {
			flag = "--bind"
			if bind.UID != uid {
				return nil, fmt.Errorf("the writable bind %q belongs to user %d, and the gateway can run boxes only as user %d; "+
					"give the folder to that user, or make its grant read-only", bind.Source, bind.UID, uid)
			}
		}
		arguments = append(arguments, flag, bind.Source, "/workspace/"+bind.Target)
		if bind.Guard {
			continue
		}
		dir := ""
		for name := range strings.SplitSeq(bind.Target, "/") {
			dir = path.Join(dir, name)
			if err := makeMountPoint(workspace, dir, uid, gid); err != nil {
				return nil, fmt.Errorf("cannot mount the bind %q: %w", bind.Target, err)
			}
		}
	}
	return arguments, nil
}

// makeMountPoint makes dir a real folder. Bubblewrap would follow a link that the box left there, out of the box too.
func makeMountPoint(workspace *os.Root, dir string, uid, gid int) error {
	switch info, err := workspace.Lstat(dir); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil, info.IsDir():
		return err
	case info.Mode().Type() != fs.ModeSymlink:
		return fmt.Errorf("the workspace has a file at %q; give the bind another place in the template, then `box rebuild`", dir)
	default:
		if err := workspace.Remove(dir); err != nil {
			return err
		}
	}
	if err := workspace.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return workspace.Lchown(dir, uid, gid)
}
