//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"devgate/internal/link/ownership"
	"devgate/internal/link/wire"
)

// checkBinds confirms that what was mounted is what the gateway had checked. Nothing has run in the box yet, and
// nothing can until this has passed.
func (g *guest) checkBinds(binds []wire.Bind) error {
	for _, bind := range binds {
		if bind.Outer != nil {
			// Behind a desktop engine no file has the gateway's numbers.
			if g.isFile(*bind.Outer) && !g.isFile(bind) {
				return fmt.Errorf("%q changed while it was mounted; try again", bind.Path)
			}
			continue
		}
		var stat unix.Stat_t
		if err := unix.Lstat(filepath.Join(g.home, bind.Path), &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return fmt.Errorf("its backend did not mount the bind %q; use the docker or the local backend", bind.Path)
		}
		if bind.Inode != 0 && (stat.Ino != bind.Inode || stat.Dev != bind.Device) {
			return fmt.Errorf("the bind %q is not the folder that was checked; if it was just moved, try again; "+
				"on a desktop engine or gVisor, bind the writable grant itself, not a folder in it", bind.Path)
		}
	}
	return nil
}

func (g *guest) isFile(bind wire.Bind) bool {
	var stat unix.Stat_t
	return unix.Lstat(filepath.Join(g.home, bind.Path), &stat) == nil && stat.Ino == bind.Inode && stat.Dev == bind.Device
}

// withoutGuards leaves out what differs from start to start, as repositories come and go in a bind.
func withoutGuards(binds []wire.Bind) []wire.Bind {
	return slices.DeleteFunc(slices.Clone(binds), func(bind wire.Bind) bool { return bind.Outer != nil })
}

// checkWritable runs with the rights of the box's user.
func (g *guest) checkWritable(binds []wire.Bind) error {
	for _, bind := range binds {
		if !bind.Write {
			continue
		}
		if err := unix.Access(filepath.Join(g.home, bind.Path), unix.W_OK); err != nil {
			return fmt.Errorf("its user cannot write to the bind %q (%w); check the folder's mode, and with a rootless engine, "+
				"which changes user ids, use the local backend", bind.Path, err)
		}
	}
	return nil
}

// checkSameBinds refuses a link to a box that runs with other rights than the grants now give.
func checkSameBinds(mounted, wanted []wire.Bind) error {
	if !slices.EqualFunc(mounted, wanted, func(a, b wire.Bind) bool { return a.Path == b.Path && a.Write == b.Write }) {
		return errors.New("the grants of its binds have changed since it started, so it is stopped; try again")
	}
	return nil
}

// claimBindParents gives the box's user the folders that an engine has made on the way to a bind: those of root's
// that hold nothing else.
func (g *guest) claimBindParents(owner *account, binds []wire.Bind) {
	workspace, err := os.OpenRoot(g.home)
	if err != nil {
		return
	}
	defer workspace.Close()
	leadsToBind := func(name string) bool {
		return slices.ContainsFunc(binds, func(bind wire.Bind) bool { return strings.HasPrefix(bind.Path+"/", name+"/") })
	}
	for _, bind := range binds {
		for dir := path.Dir(bind.Path); dir != "."; dir = path.Dir(dir) {
			info, err := workspace.Lstat(dir)
			if err != nil || !info.IsDir() {
				break
			}
			if uid, _ := ownership.Of(info); uid != 0 || owner.UID == 0 {
				break
			}
			entries, err := fs.ReadDir(workspace.FS(), dir)
			if err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !leadsToBind(dir + "/" + e.Name()) }) {
				_ = workspace.Lchown(dir, owner.UID, owner.GID)
			}
		}
	}
}

func bindPaths(binds []wire.Bind) []string {
	paths := make([]string, len(binds))
	for i, bind := range binds {
		paths[i] = bind.Path
	}
	return paths
}

// giveUpRoot changes every thread for good.
func giveUpRoot(uid, gid int) error {
	// The change resets the last, which keeps the token and the link from processes of the same user.
	err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(gid), syscall.Setuid(uid), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
	if err != nil {
		return fmt.Errorf("giving up root: %w", err)
	}
	return nil
}
