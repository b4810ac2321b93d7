package changes

import "devgate/internal/link/wire"

// Redo brings back what Undo removed or overwrote. It goes as Undo does, in the other direction.
func (w Workspace) Redo(request wire.ChangesRequest) (wire.ChangesReport, error) {
	s, err := w.open(request, writing)
	if err != nil {
		return wire.ChangesReport{}, err
	}
	defer s.store.close()
	r, err := s.loadEnded()
	if err != nil {
		return wire.ChangesReport{}, err
	}
	undone, shelved := r.Changes, r.Shelved
	switch {
	case r.Undone || r.Undoing:
	case len(shelved) > 0:
		undone, shelved = shelved[len(shelved)-1], shelved[:len(shelved)-1]
	default:
		return wire.ChangesReport{}, nil
	}
	u := &undo{session: s, redo: true, record: &record{Dir: r.Dir, Changes: reversed(undone), Undoing: r.Undoing || r.Redoing}}
	done, err := u.apply(func(finished bool) error {
		if r.Redoing = !finished; finished {
			r.Undoing, r.Undone, r.Shelved = false, false, shelved
		}
		return s.saveRecord(r)
	})
	if u.conflicts.Count > 0 {
		return wire.ChangesReport{Conflicts: u.conflicts}, nil
	}
	return s.report(&record{Dir: r.Dir, Changes: reversed(done)}), err
}

// reversed returns one change for each path, from its last state to its first.
func reversed(changes []change) (back []change) {
	for i, c := range changes {
		if i > 0 && changes[i-1].Path == c.Path {
			back[len(back)-1].Old = c.New
		} else {
			back = append(back, change{c.Path, c.New, c.Old})
		}
	}
	return back
}
