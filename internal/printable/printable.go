// Package printable makes text from a box, a model or a user safe to show on a terminal or in a log.
package printable

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns s on one line: white space becomes blanks, and other control characters become U+FFFD.
func Line(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || r == '\r' {
			return ' '
		}
		return visible(r)
	}, s)
}

// Text is Line for text of many lines: it keeps newlines and tabs, and drops carriage returns.
func Text(s string) string {
	return strings.Map(func(r rune) rune {
		switch r {
		case '\n', '\t':
			return r
		case '\r':
			return -1
		}
		return visible(r)
	}, s)
}

func visible(r rune) rune {
	// Overrides and isolates would reorder the words around the text.
	if unicode.IsControl(r) || r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069' {
		return unicode.ReplacementChar
	}
	return r
}

// Quote returns a name as it is or, if it could pass for something else, as a string literal.
func Quote(name string) string {
	odd := func(r rune) bool { return !strconv.IsPrint(r) || r == utf8.RuneError || r == '"' }
	if strings.ContainsFunc(name, odd) || name != strings.TrimSpace(name) {
		return strconv.Quote(name)
	}
	return name
}
