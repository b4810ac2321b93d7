package changes

import (
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sys/unix"

	"devgate/internal/link/wire"
)

// While a run goes on, it has an inbox, to which transfers append notes. The inbox is one of the store's packs, so
// the contents in it need no second copy. A hard link in wire.SharedChangesFolder lets transfers find it, whoever the run's user is.

// maxInbox bounds an inbox. Contents may take half.
const maxInbox = 512 << 20

// noteKind says what a transfer has done. Inboxes hold these numbers.
type noteKind uint8

const (
	placed noteKind = iota
	// unsettled means that the path and all below it are the transfer's, whatever they come to hold.
	unsettled
	attributes
)

// note is one change by a transfer.
type note struct {
	_     struct{} `cbor:",toarray"`
	Path  string
	At    int64
	Kind  noteKind
	Entry *entry
	// Content is compressed, and empty if it was not kept. It is last, so that its place in the inbox is known.
	Content []byte
}

func inboxesOf(workspace string) (inboxes []string) {
	folder := filepath.Join(workspace, wire.SharedChangesFolder)
	entries, _ := os.ReadDir(folder)
	for _, e := range entries {
		if e.Type().IsRegular() && strings.HasSuffix(e.Name(), packSuffix) {
			inboxes = append(inboxes, filepath.Join(folder, e.Name()))
		}
	}
	return inboxes
}

// dropStaleInboxes removes those whose pack is gone.
func (s *session) dropStaleInboxes() {
	for _, inbox := range inboxesOf(s.workspace) {
		var info unix.Stat_t
		if unix.Lstat(inbox, &info) == nil && info.Nlink == 1 {
			_ = os.Remove(inbox)
		}
	}
}

func (s *session) inboxPath(id uint64) string {
	return filepath.Join(s.workspace, wire.SharedChangesFolder, packName(id))
}

func (s *session) openInbox() (id uint64, err error) {
	id = rand.Uint64() | 1
	file, err := s.store.root.OpenFile(packName(id), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if s.User == "" {
		err = os.MkdirAll(filepath.Dir(s.inboxPath(id)), 0o700)
	} else {
		err = file.Chmod(0o622) // transfers are the box's own user's
	}
	if err == nil {
		err = unix.Linkat(int(s.store.lock.Fd()), packName(id), unix.AT_FDCWD, s.inboxPath(id), 0)
	}
	return id, err
}

// readInbox returns the notes for a run, whose closing scan began at scanned.
func (s *session) readInbox(id uint64, scanned time.Time) (notes []note) {
	file, err := s.store.root.Open(packName(id))
	if err != nil {
		return nil
	}
	defer file.Close()
	mode, err := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode()
	if err != nil {
		return nil
	}
	for in := mode.NewDecoder(io.LimitReader(file, maxInbox)); ; {
		var n note
		if in.Decode(&n) != nil { // the end, or a note that is still being written
			return notes
		}
		length, late := int64(len(n.Content)), n.At >= scanned.UnixNano()
		switch {
		case n.Kind == attributes && (late || n.Entry == nil || s.User != "" && n.Entry.isFolder()):
			continue
		case n.Kind == attributes:
		case n.Kind != placed, late, s.User != "" && !n.Entry.hasContent():
			n.Entry = &entry{Mode: n.Entry.kind(), Omitted: transferred}
		case n.Entry == nil, n.Entry.isFolder():
		case length == 0, s.User != "":
			// Anyone may write another user's inbox, so it must not decide what undo writes.
			n.Entry.Omitted, n.Entry.Blob = transferred, blob{}
		default:
			n.Entry.Blob = blob{Hash: n.Entry.Blob.Hash, Pack: id, Offset: int64(in.NumBytesRead()) - length, Length: length}
		}
		n.Content = nil
		notes = append(notes, n)
	}
}
