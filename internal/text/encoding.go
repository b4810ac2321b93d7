package text

import (
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// Encoding is what a file's byte-order mark says.
type Encoding int

// unmarked is the encoding of a file without a mark: UTF-8, though any bytes pass through it unchanged.
const (
	unmarked Encoding = iota
	markedUTF8
	utf16LE
	utf16BE
)

// DecodeFile returns a file's text for an edit, and the encoding that gives exactly that file again.
// Bytes that are not UTF-8 stay in the text.
func DecodeFile(file string) (string, Encoding, error) {
	var decoded strings.Builder
	decoded.Grow(len(file))
	if _, err := io.Copy(&decoded, NewReader(strings.NewReader(file))); err != nil {
		return "", unmarked, err
	}
	s := decoded.String()
	for _, e := range []Encoding{unmarked, markedUTF8, utf16LE, utf16BE} {
		if e.Encode(s) == file && (e < utf16LE || !IsBinary(s)) {
			return s, e, nil
		}
	}
	return "", unmarked, errors.New("the file starts like UTF-16 but is not, so an edit would damage it; convert it with a command such as iconv")
}

// Encode returns the file that holds s.
func (e Encoding) Encode(s string) string {
	// The encoders replace what is invalid, and never fail.
	switch e {
	case markedUTF8:
		s = "\ufeff" + s
	case utf16LE:
		s, _ = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String("\ufeff" + s)
	case utf16BE:
		s, _ = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().String("\ufeff" + s)
	}
	return s
}

// Sniffed is how much of a file's start decides whether it is binary.
const Sniffed = 8 << 10

// IsBinary reports whether decoded content is no text, by git's rule.
func IsBinary(s string) bool { return strings.Contains(s[:min(len(s), Sniffed)], "\x00") }

// Show returns s with U+FFFD for each byte that is not UTF-8.
func Show(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strings.Map(func(r rune) rune { return r }, s)
}
