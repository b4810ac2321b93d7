package changes

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"devgate/internal/link/wire"
)

// Undo puts back what the run changed. If the report has conflicts, it has changed nothing.
//
// It writes each old file beside its place first, so that a full disk or a damaged record changes nothing either.
// Every state that follows is one that it accepts, so it can be killed and repeated.
func (w Workspace) Undo(request wire.ChangesRequest) (wire.ChangesReport, error) {
	s, err := w.open(request, writing)
	if err != nil {
		return wire.ChangesReport{}, err
	}
	defer s.store.close()
	r, err := s.loadEnded()
	if err != nil {
		return wire.ChangesReport{}, err
	}
	shown := *r
	shown.Undoing = r.Undoing || r.Redoing
	u := &undo{session: s, record: &shown}
	shown.Changes, err = u.apply(func(finished bool) error {
		r.Undoing, r.Undone, r.Redoing = !finished, finished || r.Undone, false
		return s.saveRecord(r)
	})
	if u.conflicts.Count > 0 {
		return wire.ChangesReport{Conflicts: u.conflicts}, nil
	}
	return s.report(&shown), err
}

// apply takes back the changes that are not back yet, and returns them, unless it finds conflicts.
// It calls save before the first file changes, and after the last.
func (u *undo) apply(save func(finished bool) error) (pending []change, err error) {
	if u.plan(); u.conflicts.Count > 0 {
		return nil, nil
	}
	for _, step := range u.steps {
		pending = append(pending, step.change)
	}
	if u.packs, err = u.openPacks(pending); err != nil {
		return nil, err
	}
	defer u.packs.close()
	return pending, u.perform(save)
}

type undo struct {
	*session
	// redo means that the record is reversed. A file that was moved out of the way since is then no conflict.
	redo   bool
	record *record
	packs  *packReader
	// changes has the record's by path.
	changes   map[string]change
	steps     []step
	conflicts wire.ChangeList
}

// step is a change that is not back yet.
type step struct {
	change
	now *entry
}

// action is one small write.
type action struct {
	do func(step) error
	step
}

// actions returns the writes that change nothing yet, and then those that do.
func (u *undo) actions() (prepare, commit []action) {
	// A folder sorts before what is in it.
	backward := slices.Clone(u.steps)
	slices.Reverse(backward)
	each := func(steps []step, do func(step) error) (all []action) {
		for _, s := range steps {
			all = append(all, action{do, s})
		}
		return all
	}
	return each(u.steps, u.stage),
		slices.Concat(each(u.steps, u.unlock), each(backward, u.remove), each(u.steps, u.restore), each(backward, u.relock))
}

func run(actions []action) error {
	for _, a := range actions {
		if err := a.do(a.step); err != nil {
			return fmt.Errorf("cannot put back %s: %w", quote(a.Path), explain(err))
		}
	}
	return nil
}

func (u *undo) perform(save func(finished bool) error) error {
	prepare, commit := u.actions()
	err := run(prepare)
	if err == nil {
		err = explain(save(false))
	}
	if err != nil {
		for _, s := range u.steps {
			_ = inParent(u.stagePath(s.Path), func(parent int, base string) error { return unix.Unlinkat(parent, base, 0) })
		}
		return fmt.Errorf("%w; nothing was changed", err)
	}
	if err := run(commit); err != nil {
		return fmt.Errorf("%w; some files are back, and the same command goes on from here", err)
	}
	return save(true)
}

// anchor returns the nearest folder above name that is there, and not locked by the run, throughout an undo.
func (u *undo) anchor(name string) string {
	for {
		name = parentOf(name)
		c, changed := u.changes[name]
		if !changed || name == u.workspace || c.Old.isFolder() && c.New.isFolder() && (c.New.Mode&0o700 == 0o700 || u.isMount(name)) {
			return name
		}
	}
}

func (u *undo) isMount(name string) bool { return slices.Contains(u.binds, name) }

// stagePath is the same at each attempt, so that none leaves a file behind.
func (u *undo) stagePath(name string) string {
	hash := hashOf([]byte(name))
	return fmt.Sprintf("%s/%s%x", u.anchor(name), stagePrefix, hash[:12])
}

func (u *undo) stage(s step) error {
	if !s.Old.hasContent() {
		return nil
	}
	content, err := u.packs.read(s.Old.Blob)
	if err != nil {
		return err
	}
	return inParent(u.stagePath(s.Path), func(parent int, base string) error {
		_ = unix.Unlinkat(parent, base, 0)
		if s.Old.kind() == unix.S_IFLNK {
			return unix.Symlinkat(string(content), parent, base)
		}
		fd, err := unix.Openat(parent, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), base)
		defer file.Close()
		if _, err := file.Write(content); err != nil { // before the mode, since a write clears setuid
			return err
		}
		return errors.Join(setAttributes(fd, s.Old), file.Sync())
	})
}

// setAttributes gives a file its old mode, and its old owner if this user may.
func setAttributes(fd int, e *entry) error {
	mode := e.Mode & 0o7777
	if unix.Fchown(fd, int(e.UID), int(e.GID)) != nil {
		mode &^= unix.S_ISUID | unix.S_ISGID // they would lend this user's rights, not the owner's
		_ = unix.Fchown(fd, -1, int(e.GID))
	}
	return unix.Fchmod(fd, mode)
}

// unlock opens a folder that the run has made read-only.
func (u *undo) unlock(s step) error {
	if !s.now.isFolder() || s.now.Mode&0o700 == 0o700 {
		return nil
	}
	return inFolder(s.Path, func(fd int) error { return unix.Fchmod(fd, s.now.Mode&0o7777|0o700) })
}

// remove takes away what a rename cannot replace.
func (u *undo) remove(s step) error {
	return inParentIf(s.now != nil && (s.Old == nil || s.Old.isFolder() != s.now.isFolder()), s.Path, func(parent int, base string) error {
		if !s.now.isFolder() {
			return unix.Unlinkat(parent, base, 0)
		}
		err := unix.Unlinkat(parent, base, unix.AT_REMOVEDIR)
		if s.Old == nil && errors.Is(err, unix.ENOTEMPTY) {
			return nil // it stays, for the files in it that are not the run's
		}
		return err
	})
}

func inParentIf(needed bool, name string, do func(parent int, base string) error) error {
	if !needed {
		return nil
	}
	return inParent(name, do)
}

func (u *undo) restore(s step) error {
	if s.Old.isFolder() {
		return inParentIf(!s.now.isFolder(), s.Path, func(parent int, base string) error { return unix.Mkdirat(parent, base, 0o700) })
	}
	return inParentIf(s.Old != nil, s.Path, func(parent int, base string) error {
		return inParent(u.stagePath(s.Path), func(from int, staged string) error {
			if s.Old.kind() == unix.S_IFLNK {
				chownLink(from, staged, s.Old)
			}
			return unix.Renameat(from, staged, parent, base)
		})
	})
}

// chownLink gives a link its old owner, unless another file has taken its name.
func chownLink(parent int, base string, e *entry) {
	fd, err := unix.Openat(parent, base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFLNK {
		_ = unix.Fchownat(fd, "", int(e.UID), int(e.GID), unix.AT_EMPTY_PATH)
	}
}

// relock gives a folder its old mode, once all in it is back.
func (u *undo) relock(s step) error {
	if !s.Old.isFolder() {
		return nil
	}
	return inFolder(s.Path, func(fd int) error { return setAttributes(fd, s.Old) })
}
