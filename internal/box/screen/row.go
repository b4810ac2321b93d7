package screen

import (
	"bytes"
	"slices"
	"unicode/utf8"
)

// rightHalf is the char of the cell after a wide character.
const rightHalf = 0

type cell struct {
	char  rune
	marks [3]rune // characters of no width; further ones are not kept
	style style
}

func blank(background color) cell { return cell{char: ' ', style: style{background: background}} }

// row holds only the cells that have been written, so that short lines are cheap on a wide screen.
type row struct {
	cells []cell
	// rest is the background of the columns after cells.
	rest color
	// wrapped means that the line goes on in the next row.
	wrapped bool
}

func (r *row) extend(length int) {
	for len(r.cells) < length {
		r.cells = append(r.cells, blank(r.rest))
	}
}

// split blanks a wide character that lies across the left edge of column x.
func (r *row) split(x int) {
	if x < len(r.cells) && r.cells[x].char == rightHalf {
		r.cells[x] = blank(r.cells[x].style.background)
		r.cells[x-1] = r.cells[x]
	}
}

func (r *row) cut(length int) {
	r.split(length)
	r.cells = r.cells[:min(length, len(r.cells))]
}

// replace returns columns for the caller to fill.
func (r *row) replace(from, to int) []cell {
	r.extend(from)
	r.split(from)
	r.split(to)
	if to > len(r.cells) {
		r.cells = slices.Grow(r.cells, to-len(r.cells))[:to]
	}
	return r.cells[from:to]
}

func (r *row) erase(from, to, width int, background color) {
	if to >= width {
		if background != r.rest {
			r.extend(from)
		}
		r.cut(from)
		r.rest, r.wrapped = background, false
		return
	}
	cells := r.replace(from, to)
	for i := range cells {
		cells[i] = blank(background)
	}
}

func (r *row) insert(x, n, width int, background color) {
	n = min(n, width-x)
	r.extend(x)
	r.split(x)
	r.cut(width - n)
	end := len(r.cells)
	r.extend(end + n)
	copy(r.cells[x+n:], r.cells[x:end])
	for i := range n {
		r.cells[x+i] = blank(background)
	}
}

func (r *row) remove(x, n, width int, background color) {
	n = min(n, width-x)
	if r.extend(x + n); background != r.rest {
		r.extend(width)
	}
	r.split(x)
	r.split(x + n)
	r.cells, r.rest = slices.Delete(r.cells, x, x+n), background
}

// maxStyled is the size of output from which cells lose their style. Only a huge screen of noise reaches it.
const maxStyled = 2 << 20

// appendCells renders cells. It starts and ends with the default style.
func appendCells(out []byte, cells []cell) []byte {
	var pen style
	for i := range cells {
		c := &cells[i]
		if c.char == rightHalf {
			continue
		}
		if c.style != pen && len(out) < maxStyled {
			pen = c.style
			out = pen.appendTo(out)
		}
		out = utf8.AppendRune(out, c.char)
		for j := 0; j < len(c.marks) && c.marks[j] != 0; j++ {
			out = utf8.AppendRune(out, c.marks[j])
		}
	}
	if pen != (style{}) {
		out = append(out, "\x1b[m"...)
	}
	return out
}

// The scrollback's bounds. It holds up to twice as much, so that it is seldom moved.
const (
	historyRows  = 2000
	historyBytes = 512 << 10
)

// history holds the rows that left the top of the main page, rendered. Each ends in LF, after CR if its line ends.
type history struct {
	text []byte
	rows int
	// added counts all rows ever.
	added int64
}

func (h *history) add(r *row) {
	if h.rows >= 2*historyRows || len(h.text) >= 2*historyBytes {
		h.text = h.text[:copy(h.text, h.since(0))]
		h.rows = bytes.Count(h.text, []byte{'\n'})
	}
	if h.text = appendCells(h.text, r.cells); !r.wrapped {
		h.text = append(h.text, '\r')
	}
	h.text = append(h.text, '\n')
	h.rows++
	h.added++
}

// since returns the rows that came after the first skip, as far as the bounds allow.
func (h *history) since(skip int64) []byte {
	start := len(h.text)
	for n := min(h.added-skip, historyRows); n > 0 && start > 0; n-- {
		previous := bytes.LastIndexByte(h.text[:start-1], '\n') + 1
		if len(h.text)-previous > historyBytes {
			break
		}
		start = previous
	}
	return h.text[start:]
}
