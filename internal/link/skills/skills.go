// Package skills finds Agent Skills and compares copies of them, on the gateway and in a box.
package skills

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"devgate/internal/link/wire"
	"devgate/internal/text"
)

// FileName is the file that makes a folder a skill.
const FileName = "SKILL.md"

const (
	maxHeader = 16 << 10
	// maxSearched bounds the entries of one folder that are looked at.
	maxSearched = 1000
	// maxHeaders bounds what a box says of its skills.
	maxHeaders = 160 << 10
)

// Opener is os.OpenFile, or that of an os.Root.
type Opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// read opens without waiting for the writer of a FIFO.
func (open Opener) read(name string) (*os.File, fs.FileInfo, error) {
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func (open Opener) names(dir string, most int) ([]string, error) {
	file, _, err := open.read(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(most + 1)
	if len(names) > most {
		return nil, fmt.Errorf("it has over %d entries", most)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Find returns the skill that dir is, or else those in it, in order of name.
func Find(open Opener, dir string) []wire.Skill {
	if found := skillAt(open, dir); len(found) > 0 {
		return found
	}
	return findBelow(open, dir)
}

func findBelow(open Opener, dir string) (found []wire.Skill) {
	names, err := open.names(dir, maxSearched)
	if err != nil && !isAbsent(err) {
		return []wire.Skill{{Dir: dir, Problem: err.Error()}}
	}
	for _, name := range names {
		if !strings.HasPrefix(name, ".") {
			found = append(found, skillAt(open, path.Join(dir, name))...)
		}
	}
	return found
}

// skillAt returns the skill that dir is, or none.
func skillAt(open Opener, dir string) []wire.Skill {
	names, _ := open.names(dir, maxSearched) // without a list, only the usual spelling is found
	name := FileName
	// As on the file systems of Windows and macOS, case does not count. In sorted names capitals come first.
	if i := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) }); i >= 0 {
		name = names[i]
	}
	switch header, err := readHeader(open, path.Join(dir, name)); {
	case err == nil:
		return []wire.Skill{{Dir: dir, File: name, Header: header}}
	case !isAbsent(err):
		return []wire.Skill{{Dir: dir, Problem: err.Error()}}
	}
	return nil
}

// readHeader returns the YAML between the two lines of "---" at the start of a file.
func readHeader(open Opener, name string) (string, error) {
	file, info, err := open.read(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if !info.Mode().IsRegular() {
		return "", errors.New(FileName + " is not a regular file")
	}
	start, err := io.ReadAll(io.LimitReader(text.NewReader(file), maxHeader+1))
	if err != nil {
		return "", err
	}
	content := text.Cut(string(start), maxHeader)
	if err := text.Check(content); err != nil {
		return "", fmt.Errorf("cannot read its %s: %w", FileName, err)
	}
	lines := strings.Split(strings.TrimLeft(text.WithLF(content), "\n"), "\n")
	isFence := func(line string) bool { return strings.TrimRight(line, " \t") == "---" }
	end := slices.IndexFunc(lines[1:], isFence)
	if !isFence(lines[0]) || end < 0 {
		return "", fmt.Errorf(`%s must start with a name and a description between two lines of "---", within %d KiB`, FileName, maxHeader>>10)
	}
	return strings.Join(lines[1:end+1], "\n"), nil
}

// Survey tells what skills a box has.
func Survey(request wire.SkillSurvey) (wire.SkillsSurveyed, error) {
	var reply wire.SkillsSurveyed
	size := 0
	for _, dir := range request.Dirs {
		for _, skill := range append(skillAt(os.OpenFile, dir), findBelow(os.OpenFile, dir)...) {
			if size += len(skill.Dir) + len(skill.Header) + len(skill.Problem) + 32; size > maxHeaders {
				reply.More++
			} else {
				reply.Skills = append(reply.Skills, skill)
			}
		}
	}
	if request.Copies != "" {
		// A copy that cannot be read has no digest, and is made again.
		if files, err := (Files{}).With(os.OpenFile, request.Copies, ""); err == nil {
			reply.Digest, _ = files.Digest()
		}
	}
	return reply, nil
}
