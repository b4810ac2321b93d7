package screen

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"devgate/internal/link/wire"
)

const (
	// toMainPage enters the alternate page first, since leaving it restores a cursor even when it did not show.
	toMainPage = "\x1b[?1049h\x1b[?1049l"
	// plain ends a link and a style, and drops the scroll region without moving the cursor.
	plain = "\x1b]8;;\x1b\\\x1b[m\x1b7\x1b[r\x1b8"
)

// Mark says how far a real terminal has followed a screen. The zero Mark is that of one that has seen nothing.
type Mark struct {
	set      bool
	history  int64
	switches int
	modes    modes
}

// Mark returns the mark of a terminal that is up to date.
func (s *Screen) Mark() Mark { return Mark{true, s.history.added, s.switches, s.modes} }

// Paint brings a real terminal up to date, with the scrollback that it has missed. One of the screen's own size can
// then follow the output of Write. A smaller one gets the left part of the rows around the cursor.
func (s *Screen) Paint(size Size, from Mark) []byte {
	size.Rows = min(size.Rows, wire.MaxViewRows)
	out := appendMode(nil, synchronized, true)
	// The main page changes behind the alternate one only through a resize.
	withMain := !from.set || from.switches != s.switches || s.behind != nil && from.history != s.history.added
	if withMain {
		out = append(out, toMainPage...)
	}
	out = append(out, plain+"\x1b[4l\x1b[?7h"...)
	if s.behind == nil {
		out = s.appendPage(out, size, s.history.since(from.history), s.rows, s.y)
	} else {
		if main := s.behind; withMain {
			out = s.appendPage(out, size, s.history.since(from.history), main.rows, main.saved.y)
			out = appendPosition(out, main.saved.x, min(main.saved.y, size.Rows-1))
			out = appendMode(out, 1049, true)
		}
		out = s.appendPage(out, size, nil, s.rows, s.y)
	}
	if size == s.size {
		out = s.appendRegion(out)
	}
	out = s.appendCursor(out, size)
	// Setting a mode again is not harmless: a terminal reports its focus, or forgets a drag.
	if !from.set || from.modes != s.modes || s.modes.insert || s.modes.has(noWrap) {
		out = s.modes.appendTo(out)
	}
	if s.title != "" {
		out = fmt.Appendf(out, "\x1b]2;%s\a", s.title)
	}
	return appendMode(out, synchronized, false)
}

func (s *Screen) appendPage(out []byte, size Size, history []byte, rows []row, cursorRow int) []byte {
	// Row by row, because many terminals move a page that is cleared at once to their scrollback.
	for y := size.Rows - 1; y >= 0; y-- {
		out = append(appendPosition(out, 0, y), "\x1b[2K"...)
	}
	for line := range bytes.Lines(history) {
		if !bytes.HasSuffix(line, []byte("\r\n")) {
			line = line[:len(line)-1]
		}
		out = append(out, line...)
	}
	// A row that ended short of this terminal's width would not make way for the next.
	if len(history) > 0 && !bytes.HasSuffix(history, []byte("\r\n")) {
		out = append(out, "\r\n"...)
	}
	rows = rows[max(cursorRow+1-size.Rows, 0):]
	width := min(size.Columns, s.size.Columns)
	for y := range size.Rows {
		flows := false
		if y < len(rows) {
			r := rows[y]
			if len(r.cells) > width {
				r.cells = slices.Clone(r.cells)
				r.cut(width)
			}
			if out = appendCells(out, r.cells); r.rest != 0 && len(r.cells) < width {
				out = append(style{background: r.rest}.appendTo(out), "\x1b[K\x1b[m"...)
			}
			flows = size.Columns == s.size.Columns && r.wrapped && len(r.cells) == width &&
				y+1 < len(rows) && len(rows[y+1].cells) > 0
		}
		if !flows && y < size.Rows-1 {
			out = append(out, "\r\n"...)
		}
	}
	return out
}

func (s *Screen) appendCursor(out []byte, size Size) []byte {
	x := s.x
	if !s.full || size != s.size {
		return s.pen.appendTo(appendPosition(out, x, min(s.y, size.Rows-1)))
	}
	// Only writing the last column leaves a terminal about to wrap.
	s.rows[s.y].extend(x + 1)
	cells := s.rows[s.y].cells
	if cells[x].char == rightHalf {
		x--
	}
	return s.pen.appendTo(appendCells(appendPosition(out, x, s.y), cells[x:]))
}

func (s *Screen) appendRegion(out []byte) []byte {
	if s.top == 0 && s.bottom == s.size.Rows {
		return append(out, "\x1b[r"...)
	}
	return fmt.Appendf(out, "\x1b[%d;%dr", s.top+1, s.bottom)
}

func appendPosition(out []byte, x, y int) []byte {
	out = strconv.AppendInt(append(out, "\x1b["...), int64(y+1), 10)
	return append(strconv.AppendInt(append(out, ';'), int64(x+1), 10), 'H')
}

// Text returns the scrollback and the main page, or else the alternate page, with no styles and no blanks at the
// ends of lines. A line that was wrapped is one line.
func (s *Screen) Text() string {
	var rendered []byte
	if s.behind == nil {
		rendered = slices.Clone(s.history.since(0))
	}
	for _, r := range s.rows {
		// Programs that fill the alternate page wrap to get to the next row.
		if rendered = appendCells(rendered, r.cells); !r.wrapped || s.behind != nil {
			rendered = append(rendered, '\r')
		}
	}
	var text strings.Builder
	for line := range strings.SplitSeq(ansi.Strip(strings.ReplaceAll(string(rendered), "\n", "")), "\r") {
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	if trimmed := strings.TrimRight(text.String(), "\n"); trimmed != "" {
		return trimmed + "\n"
	}
	return ""
}
