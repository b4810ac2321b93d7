package changes

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// change is what happened to one path.
type change struct {
	Path     string
	Old, New *entry
}

// span is the time from a start to its end, which is zero until it is marked.
type span struct{ Start, End int64 }

// record is what is kept of a run.
type record struct {
	Packs packSet
	Spans []span
	Dir   string
	// Changes are those of the spans that have ended, by path. A path has several if someone else edited it in between.
	Changes []change
	// LeftOut has changed, and Unseen may have.
	LeftOut, Unseen map[string]reason
	// Unmarked means that an end was made up for afterwards.
	Unmarked bool
	// Undoing is set while files may be half way back, and Undone once they are all back.
	Undoing, Undone bool
	// Redoing is set while files may be half way forward again.
	Redoing bool
	// Shelved has the changes that were undone before the run was resumed, oldest first, for redo.
	Shelved [][]change
	// Inbox is the pack that transfers write to during the open span, or zero.
	Inbox uint64
	// start is the tree at the start of a span that has not ended.
	start tree
}

// startSuffix names the file of record.start.
const startSuffix = ".start"

func (r *record) isOpen() bool { return len(r.Spans) > 0 && r.Spans[len(r.Spans)-1].End == 0 }

// close ends the open span with what scan has found. If it ended at an earlier time, files that have changed since
// are left out.
func (r *record) close(scan *scanner) {
	end, earlier := scan.found, scan.ended
	ended := cmp.Or(earlier, time.Now().UnixNano())
	r.Spans[len(r.Spans)-1].End, r.Unmarked = ended, r.Unmarked || earlier != 0
	if r.LeftOut == nil {
		r.LeftOut = map[string]reason{}
	}
	if r.Unseen == nil {
		r.Unseen = map[string]reason{}
	}
	maps.DeleteFunc(r.Unseen, func(_ string, why reason) bool { return !why.isLimit() })
	r.rebase(scan.readInbox(r.Inbox, scan.began), end, scan.User == "")
	latest := map[string]int{}
	for i, c := range r.Changes {
		latest[c.Path] = i
	}
	names := maps.Clone(r.start)
	maps.Copy(names, end)
	for name := range names {
		before, after := r.start[name], end[name]
		i, again := latest[name]
		if after != nil && after.Partial || before != nil && before.Partial {
			r.Unseen[name] = overLimit
		}
		switch {
		case before != nil && before.Omitted == transferred:
			if before.Stamp != (stamp{}) && (after == nil || after.Stamp != before.Stamp) {
				r.LeftOut[name] = afterTransfer
			}
		case before.isOmitted() || after.isOmitted():
			r.omit(name, before, after)
		case same(before, after), !r.start.knows(name), !end.knows(name):
		case earlier != 0 && after.hasContent() && after.Stamp.Changed > ended:
			r.LeftOut[name] = afterEnd
		case again && same(r.Changes[i].New, before):
			r.Changes[i].New = after
		default:
			r.Changes = append(r.Changes, change{name, before, after})
		}
	}
	r.Changes = slices.DeleteFunc(r.Changes, func(c change) bool { return same(c.Old, c.New) })
	slices.SortStableFunc(r.Changes, func(a, b change) int { return cmp.Compare(a.Path, b.Path) })
	r.start, r.Inbox = nil, 0
}

// omit notes a path that is left out at one end or both.
func (r *record) omit(name string, before, after *entry) {
	e := after
	if !e.isOmitted() {
		e = before
	}
	kept := before.kind() == after.kind()
	switch {
	case e.Omitted == homeCache, e.Omitted == readOnly, e.Omitted == repository && kept:
	case e.isFolder() && kept:
		r.Unseen[name] = e.Omitted
	case !kept || before.Stamp != after.Stamp:
		r.LeftOut[name] = e.Omitted
	}
}
