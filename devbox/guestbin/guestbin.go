// Package guestbin supplies the guest program that backends put into boxes.
package guestbin

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"devgate/internal/atomicfile"
	"devgate/internal/link/wire"
)

// Source finds the guest for a Linux machine, by Go's name for its architecture. With static set, the guest
// must need nothing from the box.
type Source func(arch string, static bool) (*Program, error)

// Program is one build of the guest.
type Program struct {
	// Open reads it.
	Open func() (fs.File, error)
	name func() (string, error)
}

func newProgram(open func() (fs.File, error)) *Program {
	return &Program{Open: open, name: sync.OnceValues(func() (string, error) {
		file, err := open()
		if err != nil {
			return "", err
		}
		defer file.Close()
		hash := sha256.New()
		_, err = io.Copy(hash, file)
		return wire.GuestName + "-" + hex.EncodeToString(hash.Sum(nil)[:10]), err
	})}
}

// File returns the guest in a file.
func File(path string) *Program {
	return newProgram(func() (fs.File, error) { return os.Open(path) })
}

// Name returns a file name that holds the program's hash.
func (p *Program) Name() (string, error) { return p.name() }

// Install copies the program into dir, unless it is there, and returns its path.
func (p *Program) Install(dir string) (string, error) {
	name, err := p.Name()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	file, err := p.Open()
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return path, atomicfile.Write(path, file, 0o755)
}

// Own is the Source of this build: the guests that `make build` embeds, else a devgate-guest beside this
// program, else this program itself, which acts as the guest under that name.
func Own(arch string, static bool) (*Program, error) {
	name := "bin/guest-linux-" + arch
	if _, err := fs.Stat(embedded, name); err == nil {
		return newProgram(func() (fs.File, error) { return embedded.Open(name) }), nil
	}
	if self, err := os.Executable(); err == nil && runtime.GOOS == "linux" && arch == runtime.GOARCH {
		// /proc/self/exe is still this program after an upgrade has replaced its file.
		for _, path := range []string{filepath.Join(filepath.Dir(self), wire.GuestName), "/proc/self/exe"} {
			if fits(path, static) {
				return File(path), nil
			}
		}
	}
	return nil, fmt.Errorf("this build of devgate has no static guest for linux/%s to put into containers; "+
		"build it with `make build`", arch)
}

func fits(path string, static bool) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return !static || !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
