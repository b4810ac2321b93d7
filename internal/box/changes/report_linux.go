package changes

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"devgate/internal/link/wire"
)

// shown returns a path as reports give it.
func (r *record) shown(name string) string {
	name, _ = below(name, r.Dir)
	return name
}

func (c change) status() string {
	switch {
	case !c.Old.hasContent():
		return "added"
	case !c.New.hasContent():
		return "deleted"
	}
	return "modified"
}

// isRepeat reports whether the change at i is not the first of its path.
func (r *record) isRepeat(i int) bool { return i > 0 && r.Changes[i-1].Path == r.Changes[i].Path }

func (s *session) report(r *record) wire.ChangesReport {
	var report wire.ChangesReport
	var shared wire.ChangeList
	for i, c := range r.Changes {
		switch {
		case !c.Old.hasContent() && !c.New.hasContent():
		case r.isRepeat(i):
			addTo(&shared, r.shown(c.Path), "")
		case within(c.Path, r.Dir):
			addTo(&report.Files, r.shown(c.Path), c.status())
		default:
			addTo(&report.Elsewhere, c.Path, c.status())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.LeftOut)) {
		why := r.LeftOut[name]
		if addTo(&report.LeftOut, r.shown(name), why.String()); why.isLimit() && within(name, r.Dir) {
			addTo(&report.Missing, r.shown(name), why.String())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Unseen)) {
		why := r.Unseen[name]
		// The run could not read such a folder either, as with a volume's lost+found.
		if addTo(&report.Unseen, r.shown(name), why.String()); why.isLimit() && why != unreadable && within(name, r.Dir) {
			addTo(&report.Missing, r.shown(name), why.String())
		}
	}
	note := func(format string, arguments ...any) {
		report.Notes = append(report.Notes, fmt.Sprintf(format, arguments...))
	}
	if shared.Count > 0 {
		note("someone edited %d of these files, such as %s, before the run was resumed; the patch has the run's part before and after, and may not apply",
			shared.Count, shared.Items[0].Path)
	}
	if r.Unmarked {
		note("the run's end was not recorded, so files written since are left out, and files deleted since count as the run's")
	}
	if r.Dir != s.workspace && within(s.workspace, r.Dir) {
		note("the working directory is above the workspace, and only the workspace is recorded")
	}
	if others := s.overlapping(r); len(others) > 0 {
		note("these changes include those made meanwhile by run %s", strings.Join(others, ", "))
	}
	return report
}

// overlapping returns the runs that went on while r did.
func (s *session) overlapping(r *record) []string {
	var runs []string
	for _, info := range s.store.files() {
		var other summary
		run, isRecord := strings.CutSuffix(info.Name(), runSuffix)
		if !isRecord || run == s.Run || s.store.load(info.Name(), &other) != nil {
			continue
		}
		// Of a span without an end, only the start is certain.
		if slices.ContainsFunc(other.Spans, func(a span) bool {
			return slices.ContainsFunc(r.Spans, func(b span) bool { return a.Start < b.End && b.Start < max(a.Start, a.End) })
		}) {
			runs = append(runs, run)
		}
	}
	return runs
}
