package changes

import (
	"io/fs"
	"slices"
	"strings"
)

// packSet holds the ids of packs.
type packSet map[uint64]bool

func (p packSet) add(e *entry) {
	if e != nil && e.Blob.Pack != 0 {
		p[e.Blob.Pack] = true
	}
}

func packsOf(t tree) packSet {
	packs := packSet{}
	for _, e := range t {
		packs.add(e)
	}
	return packs
}

// summary is the part of a record that is read for the sake of other runs.
type summary struct {
	Packs packSet
	Spans []span
}

// files lists the store, newest first.
func (s *store) files() []fs.FileInfo {
	entries, _ := fs.ReadDir(s.root.FS(), ".")
	var infos []fs.FileInfo
	for _, e := range entries {
		if info, err := s.root.Lstat(e.Name()); err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return infos
}

// loadCache returns the latest tree, unless its packs are missing, or so many or so stale that one new one is better.
func (s *store) loadCache() tree {
	const mostPacks, slack = 200, 64 << 20
	var cache tree
	if s.load(cacheFile, &cache) != nil {
		return nil
	}
	var live, held int64
	for _, e := range cache {
		if e == nil {
			return nil
		}
		live += e.Blob.Length
	}
	packs := packsOf(cache)
	for id := range packs {
		info, err := s.root.Stat(packName(id))
		if err != nil {
			return nil
		}
		held += info.Size()
	}
	if len(packs) > mostPacks || held > 2*live+slack {
		return nil
	}
	return cache
}

// prune keeps this run, the cache's packs and the newest other runs that fit the limits, and deletes the rest.
func (s *session) prune(cache tree) {
	files := s.store.files()
	sizes, kept := map[string]int64{}, map[string]bool{}
	for _, info := range files {
		sizes[info.Name()] = info.Size()
	}
	var total int64
	// keep takes files and their packs, if they fit or must.
	keep := func(names []string, packs packSet, must bool) {
		size := total
		for _, name := range names {
			size += sizes[name]
		}
		for id := range packs {
			if pack := packName(id); !kept[pack] {
				names, size = append(names, pack), size+sizes[pack]
			}
		}
		if must || size <= s.limits.store {
			total = size
			for _, name := range names {
				kept[name] = true
			}
		}
	}
	keep([]string{cacheFile}, packsOf(cache), true)
	runs := 0
	for _, info := range files {
		name := info.Name()
		run, isRecord := strings.CutSuffix(name, runSuffix)
		if !isRecord && !strings.HasSuffix(name, failedSuffix) {
			continue
		}
		var other summary
		if runs++; runs <= s.limits.runs && (!isRecord || s.store.load(name, &other) == nil) {
			keep([]string{name, run + startSuffix}, other.Packs, run == s.Run)
		}
	}
	for _, info := range files {
		if !kept[info.Name()] {
			_ = s.store.root.Remove(info.Name())
		}
	}
	s.dropStaleInboxes()
}
