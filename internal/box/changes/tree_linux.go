package changes

import (
	"cmp"
	"crypto/sha256"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// reason says why something is not recorded. Records hold these numbers.
type reason uint8

const (
	recorded reason = iota
	ignored
	repository
	homeCache
	tooLarge
	overBytes
	overLimit
	noRoom
	unreadable
	special
	readOnly
	outOfSight
	afterEnd
	transferred
	afterTransfer
)

// isLimit reports whether a change of the run's can be lost for this reason, though it is of a kind that is recorded.
func (r reason) isLimit() bool {
	return slices.Contains([]reason{tooLarge, overBytes, overLimit, noRoom, unreadable, outOfSight, afterTransfer}, r)
}

var reasons = [math.MaxUint8 + 1]string{
	ignored:       "ignored",
	repository:    "git's own",
	homeCache:     "a cache",
	tooLarge:      "too large",
	overBytes:     "over the limit of bytes",
	overLimit:     "over the limit of files or time",
	noRoom:        "no room on the disk",
	unreadable:    "unreadable",
	special:       "a special file",
	readOnly:      "a read-only bind",
	outOfSight:    "not readable while the box is stopped",
	afterEnd:      "changed after the run",
	transferred:   "changed by SFTP or scp",
	afterTransfer: "changed after an upload of which no copy was kept",
}

func (r reason) String() string { return cmp.Or(reasons[r], "not recorded") }

// blob is a content, and where it is kept.
type blob struct {
	_    struct{} `cbor:",toarray"`
	Hash [sha256.Size]byte
	// Pack is zero for a content that is only in its file.
	Pack           uint64
	Offset, Length int64
}

// stamp changes whenever a file does, to within the clock's tick.
type stamp struct {
	_                       struct{} `cbor:",toarray"`
	Inode                   uint64
	Size, Modified, Changed int64
}

func stampOf(info *unix.Stat_t) stamp {
	return stamp{Inode: info.Ino, Size: info.Size, Modified: info.Mtim.Nano(), Changed: info.Ctim.Nano()}
}

// entry is a file, link or folder as a scan found it. Nil stands for none.
type entry struct {
	_        struct{} `cbor:",toarray"`
	Mode     uint32   // with the type
	UID, GID uint32
	Stamp    stamp
	// Settled means that a later write would give another Stamp.
	Settled bool
	// Partial marks a folder that may hold more than the tree has.
	Partial bool
	Omitted reason
	Blob    blob
}

func entryOf(info *unix.Stat_t) *entry {
	return &entry{Mode: info.Mode, UID: info.Uid, GID: info.Gid, Stamp: stampOf(info)}
}

func (e *entry) kind() uint32 {
	if e == nil {
		return 0
	}
	return e.Mode & unix.S_IFMT
}

func (e *entry) isFolder() bool { return e.kind() == unix.S_IFDIR }

// hasContent reports whether e is a file or a link, which are all that a patch knows.
func (e *entry) hasContent() bool { return e.kind() == unix.S_IFREG || e.kind() == unix.S_IFLNK }

func (e *entry) isOmitted() bool { return e != nil && e.Omitted != recorded }

func same(a, b *entry) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Mode == b.Mode && a.Blob.Hash == b.Blob.Hash
}

// tree holds entries by absolute path.
type tree map[string]*entry

// knows reports whether the tree can tell what was at name, be it nothing.
func (t tree) knows(name string) bool {
	if e := t[name]; e != nil {
		return !e.isOmitted()
	}
	for name != "" {
		name = parentOf(name)
		if e := t[name]; e != nil {
			return !e.isOmitted() && !e.Partial
		}
	}
	return false
}

// parentOf is path.Dir, except that the top is "".
func parentOf(name string) string { return name[:max(strings.LastIndexByte(name, '/'), 0)] }

// below returns name as seen from folder, if it lies in it.
func below(name, folder string) (string, bool) {
	return strings.CutPrefix(name, strings.TrimSuffix(folder, "/")+"/")
}

func within(name, folder string) bool {
	_, ok := below(name, folder)
	return ok || name == folder
}
