package changes

import (
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// rebase makes the open span start from what transfers have left, so that only the rest is the run's.
// trusted means that the notes are those of the run's own user.
func (r *record) rebase(notes []note, end tree, trusted bool) {
	if len(notes) == 0 {
		return
	}
	original := r.start
	r.start = maps.Clone(original)
	// These give the number of the last note that set a path, and that took the place of a folder.
	set, emptied := map[string]int{}, map[string]int{}
	for i, n := range notes {
		before, after := r.start[n.Path], n.Entry
		if end[n.Path] == nil && !end.knows(n.Path) {
			continue
		}
		if n.Kind == attributes {
			if after = withAttributes(before, n.Entry, trusted); after == nil {
				continue
			}
		}
		if before.isFolder() && (!after.isFolder() || after.isOmitted()) {
			emptied[n.Path] = i + 1
		}
		if set[n.Path], r.start[n.Path] = i+1, after; after == nil {
			delete(r.start, n.Path)
		}
	}
	for name := range r.start {
		for folder := parentOf(name); folder != ""; folder = parentOf(folder) {
			if emptied[folder] > set[name] {
				set[name] = emptied[folder]
				delete(r.start, name)
			}
		}
	}
	r.Changes = slices.DeleteFunc(r.Changes, func(c change) bool { return set[c.Path] > 0 })
	for name := range set {
		before, after := original[name], r.start[name]
		if after.isOmitted() && (before != nil || end[name] != nil) || !same(before, after) && (before.hasContent() || after.hasContent()) {
			r.LeftOut[name] = transferred
		}
		if after != nil && !after.isOmitted() {
			r.start.addFolders(parentOf(name), end)
		}
	}
}

// withAttributes returns before with the mode that a transfer has set, or nil if that changes nothing.
func withAttributes(before, now *entry, trusted bool) *entry {
	if before.kind() != now.kind() || before == nil {
		return nil
	}
	after := *before
	switch {
	case before.Omitted == transferred && before.Stamp != stamp{}:
		after.Stamp = now.Stamp
	case before.isOmitted(), before.Mode == now.Mode:
		return nil
	case !trusted:
		return &entry{Mode: now.kind(), Omitted: transferred}
	default:
		after.Mode = now.Mode
	}
	return &after
}

// addFolders adds the folders that the run made above a transferred file, which undo needs should the run remove them.
func (t tree) addFolders(name string, end tree) {
	for ; t[name] == nil && t.knows(name); name = parentOf(name) {
		if t[name] = end[name]; !t[name].isFolder() {
			t[name] = &entry{Mode: unix.S_IFDIR | 0o755, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
		}
	}
}
