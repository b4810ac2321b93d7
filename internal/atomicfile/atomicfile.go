// Package atomicfile writes files that are whole or absent, whenever the machine stops.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces path with content, and returns once both are on disk.
func Write(path string, content io.Reader, mode fs.FileMode) error {
	return write(path, content, mode, os.Rename)
}

// WriteIfAbsent is Write, but leaves a file that exists. So of two writers at once, both end up with the same file.
func WriteIfAbsent(path string, content io.Reader, mode fs.FileMode) error {
	return write(path, content, mode, placeIfAbsent)
}

func placeIfAbsent(temporary, path string) error {
	if err := os.Link(temporary, path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	// Some shared folders have no hard links.
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(temporary, path)
}

func write(path string, content io.Reader, mode fs.FileMode, place func(temporary, path string) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	if err := file.Chmod(mode); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	// Closed first: a program that is open for writing cannot be run.
	if err := file.Close(); err != nil {
		return err
	}
	if err := place(file.Name(), path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir returns once a folder's names are on disk.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
