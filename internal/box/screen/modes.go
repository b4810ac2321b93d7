package screen

import (
	"fmt"
	"slices"
)

// DEC private modes.
const (
	cursorKeys = 1
	noWrap     = 7
	noCursor   = 25
)

var (
	// switches are the private modes that are simply on or off. Of the mouse's encodings, the best comes last.
	switches = [...]int{cursorKeys, 5, noWrap, noCursor, 1004, 1005, 1015, 1006, 1016, 2004}
	// mouseModes exclude each other.
	mouseModes = [...]int{9, 1000, 1002, 1003}
)

// modes is the state that a real terminal must share. Its zero value is a terminal's default.
type modes struct {
	// changed has a bit for each of switches that is not at its default.
	changed     uint16
	mouse       int
	cursorShape int
	keypad      bool
	insert      bool
}

func onByDefault(mode int) bool { return mode == noWrap || mode == noCursor }

// has reports whether one of switches is not at its default.
func (m *modes) has(mode int) bool { return m.changed&(1<<slices.Index(switches[:], mode)) != 0 }

// set reports whether it knows the mode.
func (m *modes) set(mode int, on bool) bool {
	if i := slices.Index(switches[:], mode); i >= 0 {
		if m.changed &^= 1 << i; on != onByDefault(mode) {
			m.changed |= 1 << i
		}
		return true
	}
	if !slices.Contains(mouseModes[:], mode) {
		return false
	}
	if m.mouse = 0; on {
		m.mouse = mode
	}
	return true
}

func (m *modes) get(mode int) (on, known bool) {
	if slices.Contains(switches[:], mode) {
		return m.has(mode) != onByDefault(mode), true
	}
	return m.mouse == mode, slices.Contains(mouseModes[:], mode)
}

func appendMode(out []byte, mode int, on bool) []byte {
	if on {
		return fmt.Appendf(out, "\x1b[?%dh", mode)
	}
	return fmt.Appendf(out, "\x1b[?%dl", mode)
}

// appendTo adds what puts a terminal in these modes, whichever it was in.
func (m modes) appendTo(out []byte) []byte {
	// Off first, since turning off one mouse mode or encoding may turn off all.
	for _, wanted := range []bool{false, true} {
		for _, mode := range slices.Concat(mouseModes[:], switches[:]) {
			if on, _ := m.get(mode); on == wanted {
				out = appendMode(out, mode, on)
			}
		}
	}
	keypad, insert := '>', 'l'
	if m.keypad {
		keypad = '='
	}
	if m.insert {
		insert = 'h'
	}
	return fmt.Appendf(out, "\x1b%c\x1b[4%c\x1b[%d q", keypad, insert, m.cursorShape)
}

func (s *Screen) setPrivateMode(mode int, on bool) {
	switch mode {
	case 6:
		s.origin = on
		s.place(0, 0)
		s.showPosition()
	case 47, 1047, 1049:
		s.switchPage(on)
	case 1048:
		if on {
			s.saved = s.cursor
		} else {
			s.restoreCursor()
		}
	case 66:
		s.modes.keypad = on
		s.shown = s.modes.appendTo(s.shown)
	case synchronized:
		s.shown = appendMode(s.shown, mode, on)
	default:
		if s.modes.set(mode, on) {
			s.shown = appendMode(s.shown, mode, on)
		}
	}
}

// synchronized is the mode that holds back drawing until a frame is whole.
const synchronized = 2026

func (s *Screen) switchPage(alternate bool) {
	if alternate == (s.behind != nil) {
		return
	}
	s.switches++
	s.shown = appendMode(s.shown, 1049, alternate)
	if alternate {
		s.behind = &page{rows: s.rows, saved: s.cursor}
		s.page = page{rows: make([]row, s.size.Rows)}
		return
	}
	s.page, s.behind = *s.behind, nil
	s.restoreCursor()
}

func (s *Screen) restoreCursor() {
	s.cursor = s.saved
	s.moveTo(s.x, s.y)
	s.showPosition()
	s.shown = s.pen.appendTo(s.shown)
}

// softReset performs DECSTR.
func (s *Screen) softReset() {
	s.cursor, s.saved = cursor{x: s.x, y: s.y}, cursor{}
	s.top, s.bottom = 0, s.size.Rows
	s.modes.keypad, s.modes.insert = false, false
	for _, mode := range []int{cursorKeys, noWrap, noCursor} {
		s.modes.set(mode, onByDefault(mode))
	}
	s.shown = append(s.modes.appendTo(s.shown), "\x1b[m\x1b[r"...)
	s.showPosition()
}

// reset performs RIS, and keeps the scrollback.
func (s *Screen) reset() {
	s.switchPage(false)
	s.modes, s.tabs, s.cursor = modes{}, nil, cursor{}
	s.softReset()
	s.clearRows(0, s.size.Rows)
	s.shown = append(s.shown, "\x1b[2J"...)
}
