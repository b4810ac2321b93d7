package keys

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// Info describes a key, or an authority.
type Info struct {
	// Identity has no Owner for an authority whose certificates have their own.
	Identity
	Type, Options string
	Authority     bool
	// Line is the key's place in the authorized_keys file, or 0.
	Line int
	// AddedBy is the fingerprint of the key that added this one, or empty.
	AddedBy string
	Added   time.Time
	// Problem says why the key cannot log in, or is nil.
	Problem error
}

// List describes the keys of the files, in their order, and then the added ones, oldest first.
func (v View) List() []Info {
	describe := func(g grant, problem error) Info {
		if g.authority && !g.named {
			g.Owner = ""
		}
		if errors.Is(problem, ErrUnknown) {
			problem = errors.New("the gateway's own files have the same key, and those count")
		}
		return Info{Identity: g.Identity, Type: g.key.Type(), Options: optionText(g.options), Authority: g.authority, Line: g.line, Problem: problem}
	}
	var listed, added []Info
	for _, g := range v.lines() {
		listed = append(listed, describe(g, v.checkLine(g)))
	}
	for fingerprint, key := range v.added {
		_, problem := v.plain(fingerprint, 0)
		if v.isMentioned(fingerprint) {
			problem = ErrUnknown
		}
		info := describe(key.grant, problem)
		info.AddedBy, info.Added = key.adder, key.at
		added = append(added, info)
	}
	slices.SortFunc(added, func(a, b Info) int {
		return cmp.Or(a.Added.Compare(b.Added), cmp.Compare(a.Fingerprint, b.Fingerprint))
	})
	return append(listed, added...)
}
