package lineedit

import (
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
)

const maxHistory = 200

// Editor is text with a cursor and a history. The zero Editor is empty.
type Editor struct {
	text   string
	cursor int
	cut    string
	// history is oldest first. back counts the steps into it, and unsent is the text from before the first.
	history []string
	back    int
	unsent  string
}

// Text returns the text.
func (e *Editor) Text() string { return e.text }

// Cursor returns the cursor's place in the text, in bytes.
func (e *Editor) Cursor() int { return e.cursor }

// Set replaces the text, and puts the cursor at its end.
func (e *Editor) Set(text string) { e.text, e.cursor = text, len(text) }

// Remember adds text to the history.
func (e *Editor) Remember(text string) {
	if n := len(e.history); strings.TrimSpace(text) != "" && (n == 0 || e.history[n-1] != text) {
		e.history = append(e.history[max(n+1-maxHistory, 0):], text)
	}
}

// Take empties the editor, and returns its text, which goes into the history.
func (e *Editor) Take() string {
	text := e.text
	e.Remember(text)
	e.Set("")
	e.back, e.unsent = 0, ""
	return text
}

// Continue turns a backslash before the cursor into a new line, and reports whether there was one.
func (e *Editor) Continue() bool {
	found := strings.HasSuffix(e.text[:e.cursor], `\`)
	if found {
		e.replace(e.cursor-1, e.cursor, "\n")
	}
	return found
}

// Growth is the most bytes that key would add to the text.
func (e *Editor) Growth(key Key) int {
	switch key.Kind {
	case yank:
		return len(e.cut)
	case newLine, tab:
		return 1
	default:
		return len(key.Text)
	}
}

// Press does what an editing key stands for, and ignores any other.
func (e *Editor) Press(key Key) {
	at := e.cursor
	switch key.Kind {
	case Typed, Pasted:
		e.replace(at, at, key.Text)
	case newLine:
		e.replace(at, at, "\n")
	case tab:
		e.replace(at, at, "\t")
	case yank:
		e.replace(at, at, e.cut)
	case left:
		e.cursor = e.previous()
	case right:
		e.cursor = e.next()
	case wordLeft:
		e.cursor = e.wordStart(inWord)
	case wordRight:
		e.cursor = e.wordEnd()
	case home:
		e.cursor = e.lineStart(at)
	case end:
		e.cursor = e.lineEnd(at)
	case up:
		e.toLine(e.lineStart(at)-1, 1)
	case down:
		e.toLine(e.lineEnd(at)+1, -1)
	case backspace:
		e.replace(e.previous(), at, "")
	case deleteNext, EndOrDelete:
		e.replace(at, e.next(), "")
	case cutWordLeft:
		e.cutOut(e.wordStart(inWord), at)
	case cutFieldLeft:
		e.cutOut(e.wordStart(func(r rune) bool { return !unicode.IsSpace(r) }), at)
	case cutWordRight:
		e.cutOut(at, e.wordEnd())
	case cutToStart:
		e.cutOut(min(e.lineStart(at), e.previous()), at)
	case cutToEnd:
		e.cutOut(at, max(e.lineEnd(at), e.next()))
	default:
	}
}

func (e *Editor) replace(from, to int, text string) {
	e.text, e.cursor = e.text[:from]+text+e.text[to:], from+len(text)
}

func (e *Editor) cutOut(from, to int) {
	if from < to {
		e.cut = e.text[from:to]
		e.replace(from, to, "")
	}
}

func (e *Editor) lineStart(at int) int { return strings.LastIndexByte(e.text[:at], '\n') + 1 }

func (e *Editor) lineEnd(at int) int {
	line, _, _ := strings.Cut(e.text[at:], "\n")
	return at + len(line)
}

// firstCharacter returns what a reader takes for one character, with its marks.
func firstCharacter(text string) string {
	if text == "" {
		return ""
	}
	character, _ := ansi.FirstGraphemeCluster(text, ansi.GraphemeWidth)
	return character
}

func (e *Editor) next() int { return e.cursor + len(firstCharacter(e.text[e.cursor:])) }

func (e *Editor) previous() int {
	const longestCharacter = 256
	for at := max(e.cursor-longestCharacter, 0); ; {
		next := at + len(firstCharacter(e.text[at:]))
		if next >= e.cursor {
			return at
		}
		at = next
	}
}

func inWord(r rune) bool { return unicode.In(r, unicode.Letter, unicode.Number, unicode.Mark) }

func (e *Editor) wordStart(inside func(rune) bool) int {
	return len(strings.TrimRightFunc(strings.TrimRightFunc(e.text[:e.cursor], func(r rune) bool { return !inside(r) }), inside))
}

func (e *Editor) wordEnd() int {
	return len(e.text) - len(strings.TrimLeftFunc(strings.TrimLeftFunc(e.text[e.cursor:], func(r rune) bool { return !inWord(r) }), inWord))
}

// toLine goes to the same column of the line that has the byte at. If there is none, it goes steps back in the history.
func (e *Editor) toLine(at, steps int) {
	if at >= 0 && at <= len(e.text) {
		column := ansi.StringWidth(show(e.text[e.lineStart(e.cursor):e.cursor]))
		e.cursor = e.lineStart(at)
		for last := e.lineEnd(at); e.cursor < last && column > 0; e.cursor = e.next() {
			column -= ansi.StringWidth(show(e.text[e.cursor:e.next()]))
		}
		return
	}
	back := e.back + steps
	if back < 0 || back > len(e.history) {
		return
	}
	if e.back == 0 {
		e.unsent = e.text
	}
	if e.back = back; back == 0 {
		e.Set(e.unsent)
	} else {
		e.Set(e.history[len(e.history)-back])
	}
}
