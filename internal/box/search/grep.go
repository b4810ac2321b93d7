package search

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"regexp"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"

	"devgate/internal/link/match"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/text"
)

// maxHeld is the longest line that is held in memory.
const maxHeld = 1 << 20

type grep struct {
	*report
	pattern *regexp.Regexp
	// raw saves system calls, since the decoder under reader takes little at a time.
	raw, reader *bufio.Reader
}

// Grep finds the lines that match a regular expression.
func Grep(request wire.Search) (string, error) {
	pattern, err := regexp.Compile(request.Pattern)
	if err != nil {
		return "", fmt.Errorf(`%w; the syntax is RE2, so put \ before a ( [ { * + or ? that is meant as text`, err)
	}
	filter, exclude := strings.CutPrefix(request.Glob, "!")
	if filter, err = match.Anchor(filter); err != nil {
		return "", err
	}
	return collect(match.Patience, "no line matches", func(r *report) error {
		g := grep{r, pattern, bufio.NewReaderSize(nil, 64<<10), bufio.NewReaderSize(nil, maxHeld)}
		if info, err := os.Stat(request.Path); err != nil || !info.IsDir() {
			return g.file(request.Path, match.Relative(request.Dir, request.Path))
		}
		return r.walk(request.Path, math.MaxInt, func(path string, entry fs.DirEntry) {
			name := match.Relative(request.Dir, path)
			named := doublestar.MatchUnvalidated(filter, match.Relative(request.Path, path)) ||
				doublestar.MatchUnvalidated(filter, name) || doublestar.MatchUnvalidated(filter, path)
			if named != exclude && entry.Type().IsRegular() && g.file(path, name) != nil {
				r.count(&r.unreadable)
			}
		})
	})
}

// open opens a regular file, and never waits for a FIFO's writer.
func open(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return file, nil
}

func (g grep) file(path, name string) error {
	file, err := open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	g.raw.Reset(file)
	g.reader.Reset(text.NewReader(g.raw))
	start, err := g.reader.Peek(text.Sniffed)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if text.IsBinary(string(start)) {
		g.count(&g.binary)
		return nil
	}
	named := false
	for number := 1; !g.full(); number++ {
		line, more, err := g.reader.ReadLine()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if more {
			if at := g.findInLongLine(line); at != nil {
				g.add("%s:%d:[a match near byte %d of a line too long to show]", printable.Quote(name), number, at[0])
			}
			continue
		}
		if !utf8.Valid(line) {
			if line = []byte(text.Show(string(line))); !named {
				named = true
				g.nameNotUTF8(name)
			}
		}
		if at := g.pattern.FindIndex(line); at != nil {
			g.add("%s:%d:%s", printable.Quote(name), number, match.Excerpt(string(line), at[0]))
		}
	}
	return nil
}

// findInLongLine searches a line as it streams by, and reads to its end.
func (g grep) findInLongLine(start []byte) []int {
	line := &restOfLine{reader: g.reader, piece: bytes.NewReader(start), more: true}
	at := g.pattern.FindReaderIndex(bufio.NewReader(line))
	_, _ = io.Copy(io.Discard, line)
	return at
}

type restOfLine struct {
	reader *bufio.Reader
	piece  *bytes.Reader
	more   bool
}

func (l *restOfLine) Read(p []byte) (int, error) {
	if l.piece.Len() == 0 && l.more {
		var piece []byte
		piece, l.more, _ = l.reader.ReadLine() // an error ends the line, and comes again with the next
		l.piece.Reset(piece)
	}
	return l.piece.Read(p)
}
