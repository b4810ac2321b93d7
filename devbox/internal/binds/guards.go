package binds

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"devgate/devbox/internal/gitguard"
	"devgate/internal/link/wire"
)

// maxGuards bounds the guards of one bind, each of which is a mount.
const maxGuards = 1000

// WithGuards puts after each writable bind the mounts that keep the box from giving orders to git on the gateway's machine.
func WithGuards(binds []Bind) ([]Bind, error) {
	var all []Bind
	for _, bind := range binds {
		if all = append(all, bind); bind.Write {
			guards, err := guardsOf(bind)
			if err != nil {
				return nil, InEntry(bind.Target, err)
			}
			all = append(all, guards...)
		}
	}
	return all, nil
}

// guardsOf mounts what git obeys read-only. It mounts each folder above that too, since a mount point cannot be renamed.
func guardsOf(bind Bind) ([]Bind, error) {
	found, err := gitguard.Find(bind.Source)
	if err != nil {
		return nil, err
	}
	writable, missing := map[string]bool{}, map[string]bool{}
	for _, guarded := range found {
		if guarded.Name == bind.Source {
			return nil, fmt.Errorf("a box that can write to %q could make git on the gateway's machine run its programs: that folder is part of "+
				"a git directory, or git's hooks or config lead to a link or a missing file in it; mend that, or make the grant read-only", bind.Source)
		}
		name := strings.TrimPrefix(guarded.Name, bind.Source+"/")
		for dir := name; dir != "."; dir = path.Dir(dir) {
			writable[dir], missing[dir] = dir != name, missing[dir] || guarded.Missing
		}
	}
	if len(writable) > maxGuards {
		return nil, fmt.Errorf("the git repositories in %q need more than the limit of %d mounts to guard them; bind a smaller folder", bind.Source, maxGuards)
	}
	root, err := os.OpenRoot(bind.Source)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	top, err := root.Stat(".")
	if err != nil {
		return nil, err
	}
	outer := &wire.Bind{Path: bind.Target}
	outer.Device, outer.Inode = fileID(top)
	var guards []Bind
	for _, name := range slices.Sorted(maps.Keys(writable)) {
		if missing[name] && root.Mkdir(name, 0o755) == nil {
			_ = root.Lchown(name, bind.UID, bind.GID) // it takes root, unless the folder is the gateway's own
		}
		info, err := root.Lstat(name)
		if err != nil || info.Mode().Type() == fs.ModeSymlink {
			return nil, fmt.Errorf("cannot guard %.300q, which git on the gateway's machine obeys: %w; make it a real file or folder",
				path.Join(bind.Source, name), cmp.Or(err, fs.ErrInvalid))
		}
		guard := Bind{Source: path.Join(bind.Source, name), Target: path.Join(bind.Target, name), Write: writable[name], UID: bind.UID, GID: bind.GID, outer: outer}
		guard.device, guard.inode = fileID(info)
		guards = append(guards, guard)
	}
	return guards, nil
}
