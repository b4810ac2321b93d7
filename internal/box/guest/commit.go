//go:build linux

package guest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"devgate/internal/link/wire"
)

// commit changes several files as one. All new content is on disk before the first file is touched, so that a full
// disk or a lost link changes nothing, and what is left to do is renames, which can be taken back.
type commit struct {
	changes []*stagedChange
	// made lists the new folders, from the outermost on.
	made []string
}

type stagedChange struct {
	wire.FileChange
	// fresh holds the new content, whose SHA-256 is digest, and kept holds the old file.
	fresh, kept string
	digest      []byte
	// needless marks a change that was made before, and touched one that has to be taken back after a failure.
	needless, touched bool
}

func commitFiles(changes []wire.FileChange, contents io.Reader) error {
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGXFSZ)
	var c commit
	err := c.stage(changes, contents)
	if err == nil {
		defer takeTurn()()
		err = c.apply()
	}
	if err != nil {
		if stuck := c.takeBack(); stuck != nil {
			return fmt.Errorf("%w, and some files could not be put back: %w", err, stuck)
		}
		err = fmt.Errorf("%w; no file was changed", err)
	}
	c.tidy(err != nil)
	return err
}

func (c *commit) stage(changes []wire.FileChange, contents io.Reader) error {
	names := map[string]string{}
	for _, change := range changes {
		s := &stagedChange{FileChange: change}
		c.changes = append(c.changes, s)
		if !s.Remove {
			if err := c.write(s, contents); err != nil {
				return err
			}
		}
		dir, name := filepath.Split(s.Path)
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
		key := filepath.Join(dir, name)
		if other, ok := names[key]; ok {
			return fmt.Errorf("%s and %s are one file, so use one name for it", other, change.Path)
		}
		names[key] = change.Path
	}
	return nil
}

func (c *commit) write(s *stagedChange, contents io.Reader) (err error) {
	if s.Path, err = followLinks(s.Path); err != nil {
		return err
	}
	like, err := replaceable(s.Path)
	if err != nil {
		return err
	}
	if source, err := os.Stat(s.Like); err == nil {
		like = source
	}
	if err := c.makeFolders(s.Path); err != nil {
		return err
	}
	s.fresh = beside(s.Path)
	hash := sha256.New()
	err = writeNew(s.fresh, like, io.TeeReader(contents, hash), s.Size)
	s.digest = hash.Sum(nil)
	return blame("write", s.Path, err)
}

// makeFolders makes the folders above path.
func (c *commit) makeFolders(path string) error {
	dir, _ := filepath.Split(path)
	dir = strings.TrimRight(dir, "/")
	if _, err := os.Stat(dir); dir == "" || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := c.makeFolders(dir); err != nil {
		return err
	}
	err := os.Mkdir(dir, 0o777)
	if err == nil {
		c.made = append(c.made, dir)
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// takeTurn waits for another commit, such as this one's first attempt over a link that was lost. Anyone can hold the
// lock, so the wait is bounded.
func takeTurn() (release func()) {
	home, err := os.Open(".")
	if err != nil {
		return func() {}
	}
	for range 500 {
		if !errors.Is(unix.Flock(int(home.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return func() { _ = home.Close() }
}

func (c *commit) apply() error {
	for _, s := range c.changes {
		if err := s.check(); err != nil {
			return err
		}
	}
	for i, s := range c.changes {
		if err := s.apply(i == len(c.changes)-1); err != nil {
			return blame("change", s.Path, err)
		}
	}
	return nil
}

func (s *stagedChange) check() error {
	info, err := os.Lstat(s.Path)
	switch {
	case s.Remove && errors.Is(err, fs.ErrNotExist):
		s.needless = true
	case err == nil && info.IsDir():
		return checkRegular(s.Path, info)
	case s.Was != nil:
		now := digestOf(s.Path)
		if s.needless = !s.Remove && bytes.Equal(now, s.digest); !s.needless && !bytes.Equal(now, s.Was) {
			return fmt.Errorf("%s was changed by something else just now, so read it again", s.Path)
		}
	}
	return nil
}

// digestOf returns nil for what is not a readable, regular file.
func digestOf(path string) []byte {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(file, info.Size())); err != nil {
		return nil
	}
	return hash.Sum(nil)
}

// apply keeps the old file, unless nothing that could fail comes after.
func (s *stagedChange) apply(last bool) error {
	if s.needless {
		return nil
	}
	if _, err := os.Lstat(s.Path); err == nil && (s.Remove || !last) {
		kept := beside(s.Path)
		// With a second link, the file is never missing.
		if s.Remove || unix.Link(s.Path, kept) != nil {
			if err := unix.Rename(s.Path, kept); err != nil {
				return err
			}
			s.touched = true
		}
		s.kept = kept
	}
	if s.Remove {
		return nil
	}
	err := unix.Rename(s.fresh, s.Path)
	s.touched = s.touched || err == nil
	return err
}

func (c *commit) takeBack() error {
	var failures []error
	for _, s := range slices.Backward(c.changes) {
		switch {
		case !s.touched:
		case s.kept != "":
			failures = append(failures, os.Rename(s.kept, s.Path))
		default:
			failures = append(failures, os.Remove(s.Path))
		}
	}
	return errors.Join(failures...)
}

func (c *commit) tidy(failed bool) {
	for _, s := range c.changes {
		_, _ = unix.Unlink(s.fresh), unix.Unlink(s.kept)
	}
	if failed {
		for _, dir := range slices.Backward(c.made) {
			_ = unix.Rmdir(dir)
		}
	}
}
