package changes

import (
	"golang.org/x/sys/unix"

	"devgate/internal/link/archive"
)

const edited = "edited since"

// plan finds the steps of an undo, and what stands in their way. It writes nothing.
func (u *undo) plan() {
	u.changes = map[string]change{}
	shared := map[string]bool{}
	for i, c := range u.record.Changes {
		if u.record.isRepeat(i) {
			c.Old, shared[c.Path] = u.changes[c.Path].Old, true
		}
		u.changes[c.Path] = c
	}
	for i, c := range u.record.Changes {
		if u.record.isRepeat(i) {
			continue
		}
		c = u.changes[c.Path]
		now, _, err := look(c.Path, u.limits.file)
		s := step{c, now}
		switch {
		case err != nil:
			u.conflict(c.Path, "unreadable")
		case c.Old.isFolder() && now.isFolder():
			// It may have to be opened for what goes back into it, and keeps a mode that someone else has given it.
			if !u.record.Undoing && !same(now, c.New) {
				s.Old = now
			}
			u.steps = append(u.steps, s)
		case same(now, c.Old):
		case shared[c.Path] && !now.isFolder():
			u.conflict(c.Path, "edited before the run was resumed")
		case same(now, c.New), now.isFolder() && c.New.isFolder(), now == nil && (u.redo || c.New.isFolder() || u.isHalfWay(c)):
			u.steps = append(u.steps, s)
			u.checkPlace(s)
		default:
			u.conflict(c.Path, edited)
		}
	}
}

// isHalfWay reports whether an undo may have removed a file and not yet made the folder that it replaced.
func (u *undo) isHalfWay(c change) bool { return u.record.Undoing && c.Old.isFolder() }

func (u *undo) conflict(name, why string) { addTo(&u.conflicts, u.record.shown(name), why) }

// checkPlace makes sure that a step's folder can be written, and that no file of someone else's would have to go.
func (u *undo) checkPlace(s step) {
	err := inFolder(u.anchor(s.Path), func(fd int) error { return unix.Faccessat(fd, ".", unix.W_OK|unix.X_OK, 0) })
	if isAbsent(err) {
		u.conflict(s.Path, "its folder is gone")
	} else if err != nil {
		u.conflict(s.Path, "its folder is not writable")
	}
	if s.now.isFolder() && s.Old.hasContent() {
		u.checkEmpties(s.Path)
	}
}

// checkEmpties makes sure that all in a folder is the run's.
func (u *undo) checkEmpties(folder string) {
	var names []string
	err := inFolder(folder, func(fd int) (err error) {
		names, err = archive.Names(fd, make([]byte, 8<<10))
		return err
	})
	if err != nil && !isAbsent(err) {
		u.conflict(folder, "unreadable")
	}
	for _, base := range names {
		name := folder + "/" + base
		if c, changed := u.changes[name]; !changed {
			u.conflict(name, "in a folder that was a file")
		} else if c.New.isFolder() {
			u.checkEmpties(name)
		}
	}
}
