// Package binds decides which of the gateway's folders a box mounts, and how.
package binds

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"

	"devgate/devbox/internal/granted"
	"devgate/internal/config"
	"devgate/internal/link/ownership"
	"devgate/internal/link/wire"
)

// Bind is a folder of the gateway's that a backend mounts in a workspace, on a folder that is reached through no link.
type Bind struct {
	// Source has no links.
	Source string
	// Target is relative to the workspace.
	Target string
	// Write means that all in the box must run as UID and GID, who own Source and are not root.
	// All writable binds of a box agree on them.
	Write    bool
	UID, GID int

	// device and inode are set if a box could swap Source before it is mounted. The guest confirms them.
	device, inode uint64
	// outer is the bind that a guard lies in.
	outer *wire.Bind
}

// IsGuard tells whether this is a file or folder of an earlier bind, which is mounted again in its own place.
func (b Bind) IsGuard() bool { return b.outer != nil }

// Wire returns what the guest is told, and confirms.
func (b Bind) Wire() wire.Bind {
	return wire.Bind{Path: b.Target, Write: b.Write, Device: b.device, Inode: b.inode, Outer: b.outer}
}

func fileID(info fs.FileInfo) (device, inode uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return uint64(stat.Dev), stat.Ino //nolint:unconvert // its type differs by system
}

// InEntry names the workspace entry that an error is about.
func InEntry(name string, err error) error {
	return fmt.Errorf("workspace entry %.200q: %w", name, err)
}

// Of returns the binds of a template, if its owner may have them.
func Of(folders granted.Folders, owner string, template config.Template) ([]Bind, error) {
	var binds []Bind
	for _, name := range Targets(template) {
		source, err := folders.Find(owner, template.Workspace[name])
		if err == nil && !source.Info.IsDir() {
			err = fmt.Errorf("%q is not a folder; bind a folder, or copy the file with local", template.Workspace[name].Written())
		}
		if err != nil {
			return nil, InEntry(name, err)
		}
		bind := Bind{Source: source.Path, Target: name, Write: source.Write}
		bind.UID, bind.GID = ownership.Of(source.Info)
		if source.Exposed {
			bind.device, bind.inode = fileID(source.Info)
		}
		if err := checkWritable(bind, binds, template); err != nil {
			return nil, InEntry(name, err)
		}
		binds = append(binds, bind)
	}
	return binds, nil
}

// Targets returns the places of the binds of a template, in order.
func Targets(template config.Template) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(template.Workspace)), func(name string) bool { return template.Workspace[name].Bind == "" })
}

// checkWritable keeps root away from a writable bind, where it could leave a setuid file on the gateway's machine.
func checkWritable(bind Bind, others []Bind, template config.Template) error {
	const rule = "a writable bind runs the box as the folder's owner, without root"
	switch {
	case !bind.Write:
		return nil
	case bind.UID == 0 || bind.GID == 0:
		return fmt.Errorf("%s, and %q belongs to root or its group; chown it to another user and group, or make its grant read-only", rule, bind.Source)
	case template.User == "root":
		return fmt.Errorf("%s; remove `user: root`, or make the grant read-only", rule)
	case template.Sudo:
		return fmt.Errorf("%s; remove `sudo: true`, or make the grant read-only", rule)
	case len(template.Users) > 0:
		return fmt.Errorf("%s or other users; remove users, or make the grant read-only", rule)
	}
	for _, other := range others {
		if other.Write && (other.UID != bind.UID || other.GID != bind.GID) {
			return fmt.Errorf("%s, and %q and %q have different owners or groups; give both to one", rule, other.Source, bind.Source)
		}
	}
	return nil
}
