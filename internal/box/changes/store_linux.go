package changes

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sys/unix"

	"devgate/internal/link/wire"
)

// The files of a store, beside its packs.
const (
	// cacheFile is the tree of the latest mark.
	cacheFile = "cache"
	runSuffix = ".run"
	// failedSuffix marks a link whose target says why a run has no record. A short link needs no block of a full disk.
	failedSuffix = ".failed"
	draftFile    = "draft"
)

// store is one user's folder of records, locked.
type store struct {
	root *os.Root
	lock *os.File
}

// Share lets a box's other users keep records. The box's own user calls it.
func Share(workspace string) error {
	top, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer top.Close()
	if err := makeFolder(top, wire.SharedChangesFolder); err != nil {
		return err
	}
	return top.Chmod(wire.SharedChangesFolder, 0o777|fs.ModeSticky)
}

func makeFolder(top *os.Root, name string) error {
	const rules = ".devgate/.gitignore"
	if err := top.MkdirAll(path.Dir(rules), 0o755); err != nil {
		return err
	}
	// A full disk may have left it empty.
	if info, err := top.Lstat(rules); err != nil || info.Size() == 0 {
		if err := top.WriteFile(rules, []byte("*\n"), 0o644); err != nil {
			_ = top.Remove(rules)
			return err
		}
	}
	return top.MkdirAll(name, 0o700)
}

// access is what a store is opened for.
type access int

const (
	reading access = iota
	writing
	creating
)

func openStore(workspace, user string, mode access) (*store, error) {
	top, err := os.OpenRoot(workspace)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	name := wire.OwnChangesFolder
	if user != "" {
		name = wire.SharedChangesFolder + "/" + url.PathEscape(user)
	}
	if mode == creating && user == "" {
		err = makeFolder(top, name)
	} else if mode == creating {
		err = top.Mkdir(name, 0o700)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	s := &store{}
	if s.root, err = top.OpenRoot(name); err != nil {
		return nil, err
	}
	if s.lock, err = s.root.Open("."); err != nil {
		return nil, errors.Join(err, s.root.Close())
	}
	// Whoever can write the store decides what undo writes, and whoever can read it sees the files. The reader of a
	// stopped box may be another user than the box had.
	if mode != reading || user != "" {
		err = s.checkPrivate(filepath.Join(workspace, name))
	}
	if err == nil {
		err = s.wait(mode)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *store) checkPrivate(name string) error {
	info, err := s.lock.Stat()
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user; remove it", name)
	}
	if info.Mode().Perm() != 0o700 {
		return s.lock.Chmod(0o700) // after a chmod -R
	}
	return nil
}

func (s *store) wait(mode access) error {
	how := unix.LOCK_EX
	if mode == reading {
		how = unix.LOCK_SH
	}
	for {
		if err := unix.Flock(int(s.lock.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// close may be called twice.
func (s *store) close() {
	_ = s.lock.Close()
	_ = s.root.Close()
}

func (s *store) load(name string, into any) error {
	info, err := s.root.Lstat(name)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.Mode().IsRegular() || !s.isOwn(stat) {
		return errDamaged
	}
	data, err := s.root.ReadFile(name)
	if err != nil {
		return err
	}
	const most = 1 << 24
	decoder, err := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: most, MaxMapPairs: most}.DecMode()
	if err != nil {
		return err
	}
	if err := decoder.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	return nil
}

// isOwn tells a file of the store's owner from one that another user left while the folder was open to them.
func (s *store) isOwn(file *syscall.Stat_t) bool {
	var folder unix.Stat_t
	return unix.Fstat(int(s.lock.Fd()), &folder) == nil && folder.Uid == file.Uid
}

// save replaces a file in one step.
func (s *store) save(name string, value any) error {
	data, err := cbor.Marshal(value)
	if err != nil {
		return err
	}
	_ = s.root.Remove(draftFile)
	file, err := s.root.OpenFile(draftFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = s.root.Remove(draftFile)
		return err
	}
	return s.root.Rename(draftFile, name)
}
