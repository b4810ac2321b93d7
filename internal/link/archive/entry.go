// Package archive is the format of snapshots, and packs and unpacks folders in it.
//
// The format is a POSIX (pax) tar archive with GNU's sparse files, version 1.0. Its first entry is the top folder,
// whose owner is the archive's own user, and every other entry comes after its folder. The package has its own
// Reader and Writer because archive/tar can neither write holes nor say where they are.
package archive

import (
	"fmt"
	"hash/maphash"
	"math"
	"path"
	"strings"
	"time"
)

// Kind is a type of entry, as tar spells it.
type Kind byte

// The kinds of entry.
const (
	File     Kind = '0'
	HardLink Kind = '1'
	Symlink  Kind = '2'
	Folder   Kind = '5'
	FIFO     Kind = '6'
)

// Top is the name of the first entry.
const Top = "."

// Mark is the pax comment of the first entry. It tells a snapshot from other tar archives.
const Mark = "devgate snapshot 1"

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Entry describes a file.
type Entry struct {
	Kind Kind
	// Name is a clean relative path, in no particular encoding.
	Name string
	// Link is a symlink's target, or the name of a hard link's earlier entry.
	Link string
	// Mode is the twelve permission bits.
	Mode uint32
	Owner
	Time time.Time
	// Size counts holes.
	Size int64
	// Extents is where a sparse file has data, in order. It is nil for any other entry.
	Extents []Extent
}

// Extent is a run of data in a sparse file.
type Extent struct{ Offset, Length int64 }

// extents returns where any entry has data.
func (e *Entry) extents() []Extent {
	if e.Extents == nil {
		return []Extent{{0, e.Size}}
	}
	return e.Extents
}

// stored is how many bytes of content an archive holds for the entry.
func (e *Entry) stored() (n int64) {
	for _, extent := range e.extents() {
		n += extent.Length
	}
	return n
}

// Limits bounds an archive.
type Limits struct {
	Entries int64
	// Bytes counts names and content, but not holes.
	Bytes int64
}

// Unlimited is for an archive that the gateway bounds.
var Unlimited = Limits{Entries: math.MaxInt64, Bytes: math.MaxInt64}

// Totals is what an archive holds, as Limits counts it.
type Totals Limits

const (
	// MaxHoles bounds the holes of an archive, which other readers have to read as zeros.
	MaxHoles = 1 << 40
	// MaxLink is the longest target that Linux gives a symlink.
	MaxLink = 4095

	maxPath = 16 << 10
	maxName = 255
	maxID   = 1<<32 - 2
	// maxExtents keeps a sparse file's map within the 1 MiB that archive/tar reads.
	maxExtents = 30_000
)

// Check returns an error that names the limit which totals are past, if any.
func (l Limits) Check(totals Totals) error {
	switch {
	case totals.Entries > l.Entries:
		return fmt.Errorf("there are more than %d files and folders, the limit that snapshots.max_entries sets", l.Entries)
	case totals.Bytes > l.Bytes:
		return fmt.Errorf("the files hold more than %d MiB, the limit that snapshots.max_size sets", l.Bytes>>20)
	}
	return nil
}

// rules holds an archive to the format and its limits, so that unpacking it cannot write outside the top folder.
type rules struct {
	limits Limits
	totals Totals
	holes  int64
	// isFolder has each name so far. They are hashed to bound the memory, with a seed that no sender knows.
	isFolder map[uint64]bool
	seed     maphash.Seed
}

func newRules(limits Limits) rules {
	return rules{limits: limits, isFolder: map[uint64]bool{}, seed: maphash.MakeSeed()}
}

func (r *rules) find(name string) (folder, found bool) {
	folder, found = r.isFolder[maphash.String(r.seed, name)]
	return folder, found
}

func (r *rules) admit(e *Entry) error {
	if err := e.check(); err != nil {
		return fmt.Errorf("%.200q %w", e.Name, err)
	}
	if err := r.checkPlace(e); err != nil {
		return fmt.Errorf("%.200q %w", e.Name, err)
	}
	r.isFolder[maphash.String(r.seed, e.Name)] = e.Kind == Folder
	r.totals.Entries++
	r.totals.Bytes += int64(len(e.Name)+len(e.Link)) + e.stored()
	if r.holes += e.Size - e.stored(); r.holes > MaxHoles {
		return fmt.Errorf("with %.200q, sparse files have more than the limit of 1 TiB of holes", e.Name)
	}
	return r.limits.Check(r.totals)
}

// problem completes a sentence that starts with an entry's name.
type problem string

func (p problem) Error() string { return string(p) }

func (r *rules) checkPlace(e *Entry) error {
	// As in tar, the later of two entries with one name counts. A folder stays one, so what was checked stays true.
	if folder, found := r.find(e.Name); (found || e.Name == Top) && (folder || e.Name == Top) != (e.Kind == Folder) {
		return problem("is both a folder and something else")
	}
	if folder, _ := r.find(path.Dir(e.Name)); !folder && e.Name != Top {
		return problem("lies below a link or a file, not in a folder")
	}
	if e.Kind == HardLink {
		if folder, found := r.find(e.Link); !found || folder || e.Link == e.Name {
			return fmt.Errorf("is a hard link to %.200q, which is not an earlier file of the archive", e.Link)
		}
	}
	return nil
}

func (e *Entry) check() error {
	if err := checkName(e.Name); err != nil {
		return err
	}
	isLink := e.Kind == Symlink || e.Kind == HardLink
	switch {
	case e.Kind != File && e.Kind != Folder && e.Kind != FIFO && !isLink:
		return problem("is not a file, folder, link or FIFO")
	case isLink != (e.Link != ""), strings.Contains(e.Link, "\x00"), e.Kind == Symlink && len(e.Link) > MaxLink:
		return problem("has a link target that Linux does not allow")
	case e.UID < 0 || e.UID > maxID || e.GID < 0 || e.GID > maxID:
		return problem("has an owner that Linux does not allow")
	case e.Mode > 0o7777, e.Size < 0, e.Size > 1<<60, e.Kind != File && (e.Size != 0 || e.Extents != nil), len(e.Extents) > maxExtents:
		return problem("has an impossible mode or size")
	}
	var end int64
	for _, x := range e.Extents {
		// GNU tar reads extents in whole blocks.
		if x.Offset < end || x.Length <= 0 || x.Length > e.Size-x.Offset || x.Length%blockSize != 0 && x.Offset+x.Length != e.Size {
			return problem("has an impossible map of holes")
		}
		end = x.Offset + x.Length
	}
	return nil
}

func checkName(name string) error {
	if name == Top {
		return nil
	}
	if len(name) > maxPath {
		return fmt.Errorf("is longer than the limit of %d bytes", maxPath)
	}
	for part := range strings.SplitSeq(name, "/") {
		switch {
		case part == "" || part == "." || part == "..":
			return problem("is not a plain path below the workspace")
		case len(part) > maxName || strings.Contains(part, "\x00"):
			return problem("has a part that is longer than 255 bytes or holds a NUL, which Linux does not allow")
		}
	}
	return nil
}
