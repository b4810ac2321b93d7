package screen

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"devgate/internal/printable"
)

// deviceAttributes says VT220, with color.
const deviceAttributes = "\x1b[?62;22c"

const maxTitle = 1024

func (s *Screen) answer(format string, arguments ...any) {
	s.answers = fmt.Appendf(s.answers, format, arguments...)
}

// query answers a control sequence, if it is a query that the screen knows.
func (s *Screen) query(command ansi.Cmd, n int) {
	is := func(prefix, intermediate, final byte) bool {
		return int(command) == ansi.Command(prefix, intermediate, final)
	}
	y := s.y
	if s.origin {
		y = max(y-s.top, 0)
	}
	switch {
	case is(0, 0, 'c') && n == 0:
		s.answer(deviceAttributes)
	case is('>', 0, 'c') && n == 0:
		s.answer("\x1b[>1;10;0c")
	case is('>', 0, 'q') && n == 0:
		s.answer("\x1bP>|devgate\x1b\\")
	case is(0, 0, 'n') && n == 5:
		s.answer("\x1b[0n")
	case is(0, 0, 'n') && n == 6:
		s.answer("\x1b[%d;%dR", y+1, s.x+1)
	case is('?', 0, 'n') && n == 6:
		s.answer("\x1b[?%d;%dR", y+1, s.x+1)
	case is(0, 0, 't') && (n == 18 || n == 19):
		s.answer("\x1b[%d;%d;%dt", n-10, s.size.Rows, s.size.Columns)
	case is(0, 0, 't') && (n == 14 || n == 16): // pixels, which it has none of
		s.answer("\x1b[%d;0;0t", n-10)
	case is(0, '$', 'p'):
		s.answer("\x1b[%d;%d$y", n, modeReport(s.modes.insert, n == 4))
	case is('?', '$', 'p'):
		s.answer("\x1b[?%d;%d$y", n, modeReport(s.privateMode(n)))
	}
}

func (s *Screen) privateMode(mode int) (on, known bool) {
	switch mode {
	case 6:
		return s.origin, true
	case 47, 1047, 1049:
		return s.behind != nil, true
	case synchronized:
		return false, true
	}
	return s.modes.get(mode)
}

func modeReport(on, known bool) ansi.ModeSetting {
	switch {
	case !known:
		return ansi.ModeNotRecognized
	case on:
		return ansi.ModeSet
	}
	return ansi.ModeReset
}

// endString performs the pending string, which the program ended with end.
func (s *Screen) endString(end string) {
	kind, body, whole := s.pending[1], string(s.pending[2:]), len(s.pending) < maxString
	s.state, s.pending = inText, nil
	switch {
	case !whole:
	case kind == ']':
		s.command(body, end)
	case kind == 'P' && body == "$qm":
		s.answer("\x1bP1$r%s\x1b\\", s.pen.appendTo(nil)[2:])
	case kind == 'P' && (strings.HasPrefix(body, "$q") || strings.HasPrefix(body, "+q")):
		s.answer("\x1bP0%cr\x1b\\", body[0]) // "unknown"
	}
}

// command performs an OSC.
func (s *Screen) command(body, end string) {
	switch number, text, _ := strings.Cut(body, ";"); number {
	case "0", "2":
		s.title = strings.Clone(printable.Line(text[:min(len(text), maxTitle)]))
		s.shown = fmt.Appendf(s.shown, "\x1b]%s;%s\a", number, s.title)
	case "8", "52", "133": // links, the clipboard, and marks at prompts
		if number != "52" || !strings.Contains(text, "?") {
			s.shown = fmt.Appendf(s.shown, "\x1b]%s%s", printable.Line(body), end)
		}
	case "10", "12":
		if text == "?" {
			s.answer("\x1b]%s;rgb:ffff/ffff/ffff%s", number, end)
		}
	case "11":
		if text == "?" {
			s.answer("\x1b]11;rgb:0000/0000/0000%s", end)
		}
	}
}
