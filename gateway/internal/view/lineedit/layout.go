package lineedit

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"devgate/internal/printable"
)

// Layout is printable text in rows, and the cursor's place among them.
type Layout struct {
	Rows []string
	// Offset is in bytes of the row Row.
	Row, Offset int
}

// nearby bounds the text on each side of the cursor that is laid out, so that a huge paste does not slow typing.
const nearby = 16 << 10

// Lay returns at most height rows around the cursor. Each is narrower than width, which leaves room for the cursor.
func Lay(text string, cursor, width, height int) Layout {
	from := max(cursor-nearby, 0)
	text, cursor = text[from:min(cursor+nearby, len(text))], cursor-from
	var l Layout
	var row strings.Builder
	used := 0
	endRow := func() {
		l.Rows, used = append(l.Rows, row.String()), 0
		row.Reset()
	}
	for at := 0; at < len(text); {
		character := firstCharacter(text[at:])
		shown := show(character)
		cells := ansi.StringWidth(shown)
		if character != "\n" && used > 0 && used+cells >= width {
			endRow()
		}
		if at <= cursor {
			l.Row, l.Offset = len(l.Rows), row.Len()
		}
		if at += len(character); character == "\n" {
			endRow()
			continue
		}
		row.WriteString(shown)
		used += cells
	}
	if cursor == len(text) {
		l.Row, l.Offset = len(l.Rows), row.Len()
	}
	endRow()
	first := max(min(l.Row-height/2, len(l.Rows)-height), 0)
	l.Rows, l.Row = l.Rows[first:min(first+height, len(l.Rows))], l.Row-first
	return l
}

func show(text string) string { return printable.Line(strings.ReplaceAll(text, "\t", "    ")) }
