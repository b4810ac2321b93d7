// Package patch reads and applies patches in the format of Codex's apply_patch. It touches no files.
package patch

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Action is what a patch does to a file.
type Action string

// The actions, as a patch names them.
const (
	Add    Action = "Add"
	Delete Action = "Delete"
	Update Action = "Update"
)

// File is the part of a patch for one file.
type File struct {
	Action Action
	Path   string
	// Content is an added file's, and MoveTo, if set, an updated file's new path.
	Content, MoveTo string
	chunks          []chunk
}

// chunk is one place that changes.
type chunk struct {
	// anchors are the lines named after @@, which come before the place.
	anchors []string
	// lines start with ' ', '-' or '+'.
	lines []string
	atEnd bool
	// numbered marks a unified diff's header, whose numbers are not used.
	numbered bool
}

const (
	begin     = "*** Begin Patch"
	end       = "*** End Patch"
	endOfFile = "*** End of File"
	moveTo    = "*** Move to:"
	// maxLines bounds the memory that a patch takes.
	maxLines = 200_000
)

var (
	// wrapper is the first line of a here-document or of a Markdown fence.
	wrapper = regexp.MustCompile("^(?:(?:apply_?patch)?\\s*<<-?\\s*['\"]?(\\w+)['\"]?|(```+)\\w*)$")
	header  = regexp.MustCompile(`^\*\*\* (Add|Delete|Update) File:(.*)$`)
	numbers = regexp.MustCompile(`^-\d+(,\d+)? \+\d+(,\d+)? @@`)
)

type parser struct {
	lines []string
	at    int
}

// Parse reads a patch. Its errors tell a model what to write instead.
func Parse(text string) ([]File, error) {
	if strings.Count(text, "\n") > maxLines {
		return nil, fmt.Errorf("a patch has at most %d lines; split it", maxLines)
	}
	p := &parser{lines: strings.Split(strings.ReplaceAll(strings.TrimSpace(text), "\r\n", "\n"), "\n")}
	last := func() string { return strings.TrimSpace(p.lines[len(p.lines)-1]) }
	if m := wrapper.FindStringSubmatch(p.marker()); m != nil && len(p.lines) > 2 && last() == m[1]+m[2] {
		p.at, p.lines = 1, p.lines[:len(p.lines)-1]
	}
	if p.marker() != begin {
		return nil, fmt.Errorf("the first line of a patch must be %q, and the next one such as \"*** Update File: path\"", begin)
	}
	if last() != end {
		return nil, fmt.Errorf("the last line of a patch must be %q; if it was cut off, send a smaller one", end)
	}
	p.at, p.lines = p.at+1, p.lines[:len(p.lines)-1]
	var files []File
	for p.skipBlank(); p.more(); p.skipBlank() {
		file, err := p.file()
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	if len(files) == 0 {
		return nil, errors.New("the patch names no file")
	}
	return files, nil
}

func (p *parser) more() bool { return p.at < len(p.lines) }

// marker returns the current line without the white space around it.
func (p *parser) marker() string {
	if !p.more() {
		return ""
	}
	return strings.TrimSpace(p.lines[p.at])
}

func (p *parser) skipBlank() {
	for p.more() && p.marker() == "" {
		p.at++
	}
}

func (p *parser) unexpected(want string) error {
	return fmt.Errorf("line %d of the patch is %.100q, but %s", p.at+1, p.lines[p.at], want)
}

func (p *parser) file() (File, error) {
	m := header.FindStringSubmatch(p.marker())
	if m == nil || strings.TrimSpace(m[2]) == "" {
		return File{}, p.unexpected(`must be "*** Add File: path", "*** Update File: path" or "*** Delete File: path"`)
	}
	p.at++
	f := File{Action: Action(m[1]), Path: strings.TrimSpace(m[2])}
	var err error
	switch f.Action {
	case Add:
		f.Content, err = p.content()
	case Update:
		err = p.update(&f)
	}
	return f, err
}

func (p *parser) content() (string, error) {
	var content strings.Builder
	// An empty line between added ones has lost its plus sign.
	for empty := 0; p.more() && !strings.HasPrefix(p.marker(), "***"); p.at++ {
		line, added := strings.CutPrefix(p.lines[p.at], "+")
		switch {
		case added:
			content.WriteString(strings.Repeat("\n", empty) + line + "\n")
			empty = 0
		case p.marker() == "":
			empty++
		default:
			return "", p.unexpected("each line of an added file must start with +")
		}
	}
	if p.marker() == endOfFile {
		p.at++
	}
	return content.String(), nil
}

func (p *parser) update(f *File) error {
	if path, ok := strings.CutPrefix(p.marker(), moveTo); ok {
		if f.MoveTo = strings.TrimSpace(path); f.MoveTo == "" {
			return p.unexpected("must name the new path")
		}
		p.at++
	}
	for {
		for p.more() && p.lines[p.at] == "" {
			p.at++
		}
		if !p.more() || strings.HasPrefix(p.lines[p.at], "***") {
			break
		}
		c, err := p.chunk()
		if err != nil {
			return err
		}
		if len(c.lines) > 0 {
			f.chunks = append(f.chunks, c)
		}
	}
	if f.MoveTo == "" && !slices.ContainsFunc(f.chunks, chunk.changes) {
		return fmt.Errorf("the update of %.200s changes nothing; start lines to remove with - and lines to add with +", f.Path)
	}
	return nil
}

func (p *parser) chunk() (c chunk, err error) {
	for ; p.more() && strings.HasPrefix(p.lines[p.at], "@@"); p.at++ {
		anchor := strings.TrimPrefix(p.lines[p.at][len("@@"):], " ")
		if numbers.MatchString(anchor) {
			c.numbered = true
		} else if strings.Trim(anchor, "@ \t") != "" {
			c.anchors = append(c.anchors, anchor)
		}
	}
	empty := 0 // lines at the end that may only be a gap
	for ; p.more() && !strings.HasPrefix(p.lines[p.at], "@@") && !strings.HasPrefix(p.lines[p.at], "***"); p.at++ {
		switch line := p.lines[p.at]; {
		case line == "":
			c.lines, empty = append(c.lines, " "), empty+1
		case strings.ContainsAny(line[:1], " -+"):
			c.lines, empty = append(c.lines, line), 0
		case line != `\ No newline at end of file`:
			return c, p.unexpected("each line of an update must start with a space (kept), - (removed), + (added) or @@")
		}
	}
	if len(c.old()) == empty {
		c.lines = c.lines[:len(c.lines)-empty]
	}
	if c.atEnd = p.marker() == endOfFile; c.atEnd {
		p.at++
	}
	return c, nil
}

func (c chunk) changes() bool {
	return slices.ContainsFunc(c.lines, func(line string) bool { return line[0] != ' ' })
}

// old returns the lines that the file must have.
func (c chunk) old() []string {
	var old []string
	for _, line := range c.lines {
		if line[0] != '+' {
			old = append(old, line[1:])
		}
	}
	return old
}
