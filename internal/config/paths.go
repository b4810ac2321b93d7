package config

import (
	"errors"
	"fmt"
	"os/user"
	"path/filepath"
	"strings"
)

// paths makes paths absolute.
type paths struct {
	base   string // where relative paths start; empty for the working directory
	getenv func(string) string
	// written, unless nil, collects how each absolute path was spelt.
	written map[string]string
}

func (p paths) absolute(written string) (string, error) {
	path := written
	switch {
	case path == "~" || strings.HasPrefix(path, "~/"):
		home, err := p.home()
		if err != nil {
			return "", err
		}
		path = filepath.Join(home, path[1:])
	case strings.HasPrefix(path, "~"), strings.HasPrefix(path, "$"):
		return "", fmt.Errorf("%s is not expanded; write the full path, or start it with ~/", quote(path))
	case !filepath.IsAbs(path):
		path = filepath.Join(p.base, path)
	}
	path, err := filepath.Abs(path)
	if p.written != nil {
		p.written[path] = written
	}
	return path, err
}

func (p paths) home() (string, error) {
	if home := p.getenv("HOME"); home != "" {
		return home, nil
	}
	// A system service often has no HOME.
	if account, err := user.Current(); err == nil && account.HomeDir != "" {
		return account.HomeDir, nil
	}
	return "", errors.New("there is no home directory; set HOME, or give a full path")
}

func (p paths) defaultStateDir() (string, error) {
	// The XDG specification has a relative path ignored.
	if dir := p.getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "devgate"), nil
	}
	return p.absolute("~/.local/state/devgate")
}
