// Package screen keeps what a terminal shows, so that it can be read as text and painted on another terminal.
//
// To a program it is an xterm. It answers the program's queries itself, and passes on to real terminals only what
// it can paint again and what Leave undoes. Its memory is bounded, whatever is written to it.
//
// Sequences are parsed by Charm's ansi package. The grid is not that of Charm's vt, which hides the state that a
// repaint needs, loses wide characters at the margin, and copies every cell for each line that scrolls.
package screen

import (
	"slices"

	"github.com/charmbracelet/x/ansi"
)

// The largest screen.
const (
	maxColumns = 1000
	maxRows    = 300
)

// Size is a screen's size in characters.
type Size struct{ Columns, Rows int }

// Fit returns the nearest size that a screen can have. An unknown size, of 0, becomes 80 by 24.
func (z Size) Fit() Size {
	if z.Columns <= 0 || z.Rows <= 0 {
		return Size{80, 24}
	}
	return Size{min(max(z.Columns, 2), maxColumns), min(z.Rows, maxRows)}
}

type cursor struct {
	x, y int
	pen  style
	// full means that the last column has been written, so the next character starts a new row.
	full bool
	// origin makes positions count from the top of the scroll region.
	origin bool
	// drawing says which of G0 and G1 are the line-drawing set, and shift which of them is in use.
	drawing [2]bool
	shift   int
}

// page is the main screen or the alternate one.
type page struct {
	rows  []row
	saved cursor
}

// Screen is a terminal's state. It is not safe for concurrent use.
type Screen struct {
	size Size
	page
	// behind is the main page while the alternate one shows, and else nil.
	behind *page
	// switches counts the changes of page.
	switches int
	history  history
	cursor
	// The scroll region is the rows from top up to, and without, bottom.
	top, bottom int
	modes       modes
	tabs        []bool // nil for a stop at every eighth column
	title       string
	last        rune

	parser *ansi.Parser
	state  state
	// pending is the start of a character or sequence whose end has not come.
	pending []byte
	// shown and answers are what Write returns.
	shown, answers []byte
}

// New returns an empty screen.
func New(size Size) *Screen {
	size = size.Fit()
	s := &Screen{size: size, page: page{rows: make([]row, size.Rows)}, bottom: size.Rows, parser: ansi.NewParser()}
	s.parser.SetDataSize(1) // strings never reach it
	return s
}

// Size returns the screen's size.
func (s *Screen) Size() Size { return s.size }

// Resize changes the size. The main page's lines are wrapped anew; a program redraws the alternate page itself.
func (s *Screen) Resize(size Size) {
	if size = size.Fit(); size == s.size {
		return
	}
	s.size, s.top, s.bottom = size, 0, size.Rows
	if s.behind == nil {
		s.rewrap(&s.page, &s.cursor)
		return
	}
	s.rewrap(s.behind, &s.behind.saved)
	rows := make([]row, size.Rows)
	copy(rows, s.rows)
	for y := range rows {
		rows[y].cut(size.Columns)
		rows[y].wrapped = false
	}
	s.rows = rows
	s.moveTo(s.x, s.y)
}

func (s *Screen) rewrap(p *page, c *cursor) {
	used := len(p.rows)
	for used > c.y+1 && len(p.rows[used-1].cells) == 0 {
		used--
	}
	var (
		rows []row
		line []cell
		at   = -1 // the cursor's place in line
	)
	width, cursorRow := s.size.Columns, c.y
	for y, r := range p.rows[:used] {
		if y == cursorRow {
			if at = len(line) + c.x; c.full {
				at++
			}
			r.extend(at - len(line))
		}
		if line = append(line, r.cells...); r.wrapped && y < used-1 {
			continue
		}
		for len(line) > max(at, 0) && line[len(line)-1] == (cell{char: ' '}) {
			line = line[:len(line)-1]
		}
		for more := true; more; {
			n := min(len(line), width)
			if more = n < len(line); more && line[n].char == rightHalf {
				n--
			}
			if at >= 0 && (at < n || !more) {
				c.x, c.y, c.full = min(at, width-1), len(rows), at >= width
			}
			rows = append(rows, row{cells: slices.Clone(line[:n]), wrapped: more})
			if line, at = line[n:], at-n; !more {
				at = -1
			}
		}
	}
	extra := min(max(len(rows)-s.size.Rows, 0), c.y)
	for y := range extra {
		s.history.add(&rows[y])
	}
	p.rows, c.y = make([]row, s.size.Rows), c.y-extra
	copy(p.rows, rows[extra:])
}

func (s *Screen) moveTo(x, y int) {
	s.x, s.y, s.full = min(max(x, 0), s.size.Columns-1), min(max(y, 0), s.size.Rows-1), false
}

// moveDown moves by n rows, up if n is negative, and stops at the margins of the scroll region.
func (s *Screen) moveDown(n int) {
	y := s.y + n
	if s.y >= s.top {
		y = max(y, s.top)
	}
	if s.y < s.bottom {
		y = min(y, s.bottom-1)
	}
	s.moveTo(s.x, y)
}

func (s *Screen) lineFeed() {
	if s.full = false; s.y == s.bottom-1 {
		s.scrollUp(1)
	} else if s.y < s.size.Rows-1 {
		s.y++
	}
}

func (s *Screen) scrollUp(n int) {
	if s.top == 0 && s.behind == nil {
		for y := range min(n, s.bottom) {
			s.history.add(&s.rows[y])
		}
	}
	s.deleteRows(s.top, n)
}

func (s *Screen) deleteRows(y, n int) {
	rows := s.rows[y:s.bottom]
	if n == 1 { // all of a flood's time goes here
		first := rows[0]
		copy(rows, rows[1:])
		rows[len(rows)-1] = first
	} else {
		n = min(n, len(rows))
		rotate(rows, n)
	}
	s.clearRows(s.bottom-n, s.bottom)
}

func (s *Screen) insertRows(y, n int) {
	rows := s.rows[y:s.bottom]
	n = min(n, len(rows))
	rotate(rows, len(rows)-n)
	s.clearRows(y, y+n)
}

// rotate moves the first n rows to the end.
func rotate(rows []row, n int) {
	slices.Reverse(rows[:n])
	slices.Reverse(rows[n:])
	slices.Reverse(rows)
}

func (s *Screen) clearRows(from, to int) {
	for y := from; y < to; y++ {
		r := &s.rows[y]
		r.cells, r.rest, r.wrapped = r.cells[:0], s.pen.background, false
	}
}

// room makes way for width columns at the cursor, and returns them.
func (s *Screen) room(width int) []cell {
	if s.full || s.x+width > s.size.Columns {
		if s.modes.has(noWrap) {
			s.x = s.size.Columns - width
		} else {
			s.rows[s.y].wrapped = true
			s.x = 0
			s.lineFeed()
		}
	}
	r := &s.rows[s.y]
	if s.modes.insert {
		r.insert(s.x, width, s.size.Columns, s.pen.background)
	}
	cells := r.replace(s.x, s.x+width)
	if s.x += width; s.x == s.size.Columns {
		s.x, s.full = s.x-1, true
	}
	return cells
}

// combine adds a character of no width to the one before the cursor.
func (s *Screen) combine(mark rune) {
	x, cells := s.x, s.rows[s.y].cells
	if !s.full {
		x--
	}
	if x < 0 || x >= len(cells) {
		return
	}
	if cells[x].char == rightHalf {
		x--
	}
	if i := slices.Index(cells[x].marks[:], 0); i >= 0 {
		cells[x].marks[i] = mark
	}
}

func (s *Screen) tab(n int) {
	step, x := 1, s.x
	if n < 0 {
		step, n = -1, -n
	}
	for n > 0 && x+step >= 0 && x+step < s.size.Columns {
		if x += step; s.tabs == nil && x%8 == 0 || s.tabs != nil && s.tabs[x] {
			n--
		}
	}
	if x != s.x {
		s.moveTo(x, s.y)
	}
}

func (s *Screen) setTab(on bool) {
	if s.tabs == nil {
		s.tabs = make([]bool, maxColumns)
		for x := 0; x < maxColumns; x += 8 {
			s.tabs[x] = true
		}
	}
	s.tabs[s.x] = on
}
