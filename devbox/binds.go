package devbox

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"

	"devgate/internal/config"
	"devgate/internal/link/ownership"
	"devgate/internal/link/wire"
	"devgate/internal/store"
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

func fileID(info fs.FileInfo) (device, inode uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return uint64(stat.Dev), stat.Ino //nolint:unconvert // its type differs by system
}

// startSpec is spec for a box that is to run: with its binds, as the grants allow them today.
func (m *Manager) startSpec(record store.Box) (Spec, error) {
	spec := m.spec(record)
	var err error
	if spec.Binds, err = m.binds(record.Owner, record.Template); err != nil {
		return spec, failure(ErrRefused, "%v (if the template has changed since, `box rebuild` takes today's)", err)
	}
	if spec.Binds, err = withGuards(spec.Binds); err != nil {
		return spec, failure(ErrRefused, "%v", err)
	}
	return spec, nil
}

// CheckBinds refuses a template whose binds an owner may not have, or not with that template.
func (m *Manager) CheckBinds(owner string, template config.Template) error {
	if _, err := m.binds(owner, template); err != nil {
		return failure(ErrRefused, "%v", err)
	}
	return nil
}

// checkCopies refuses a template that copies what its owner may not be given, before anything is made.
func (m *Manager) checkCopies(owner string, template config.Template) error {
	for _, name := range slices.Sorted(maps.Keys(template.Workspace)) {
		if entry := template.Workspace[name]; entry.Local != "" {
			if _, err := m.folders().Find(owner, entry); err != nil {
				return failure(ErrRefused, "%v", inEntry(name, err))
			}
		}
	}
	return nil
}

func inEntry(name string, err error) error {
	return fmt.Errorf("workspace entry %.200q: %w", name, err)
}

func (m *Manager) binds(owner string, template config.Template) ([]Bind, error) {
	var binds []Bind
	for _, name := range bindTargets(template) {
		source, err := m.folders().Find(owner, template.Workspace[name])
		if err == nil && !source.Info.IsDir() {
			err = fmt.Errorf("%q is not a folder; bind a folder, or copy the file with local", template.Workspace[name].Written())
		}
		if err != nil {
			return nil, inEntry(name, err)
		}
		bind := Bind{Source: source.Path, Target: name, Write: source.Write}
		bind.UID, bind.GID = ownership.Of(source.Info)
		if source.Exposed {
			bind.device, bind.inode = fileID(source.Info)
		}
		if err := checkWritable(bind, binds, template); err != nil {
			return nil, inEntry(name, err)
		}
		binds = append(binds, bind)
	}
	return binds, nil
}

func bindTargets(template config.Template) []string {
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

// settings returns what the guest needs to know of a box.
func (s Spec) settings() wire.Settings {
	settings := wire.Settings{User: s.Template.User, Reader: s.Reader, Proxy: s.proxySettings()}
	for _, name := range slices.Sorted(maps.Keys(s.Template.Env)) {
		settings.Env = append(settings.Env, name+"="+s.Template.Env[name])
	}
	for _, user := range s.Template.Users {
		settings.Users = append(settings.Users, wire.User(user))
	}
	for _, bind := range s.Binds {
		settings.Binds = append(settings.Binds, wire.Bind{Path: bind.Target, Write: bind.Write, Device: bind.device, Inode: bind.inode, Outer: bind.outer})
	}
	return settings
}

// Grants returns the gateway's folders that an owner's boxes may be given.
func (m *Manager) Grants(owner string) config.Grants { return m.folders().Grants.For(owner) }

// Templates returns today's templates, which the caller must not change.
func (m *Manager) Templates() map[string]config.Template { return m.config.Settings.Get().Templates }
