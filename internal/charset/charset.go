// Package charset turns files into UTF-8 for a model, and its edits back into each file's own encoding.
package charset

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Charset is how a file stores text.
type Charset int

// The charsets that Decode tells apart. UTF8 also stands for content that is only partly valid, or no text.
const (
	UTF8 Charset = iota
	markedUTF8
	utf16LE
	utf16BE
	latin1
)

const mark = "\ufeff"

// windows1252 is what bytes 0x80 to 0x9f mean in most files that pass for Latin-1.
var windows1252 = []rune("€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008dŽ\u008f\u0090‘’“”•–—˜™š›œ\u009džŸ")

// Decode returns a file's text, without its byte-order mark. Encode gives exactly that file again.
func Decode(file string) (string, Charset, error) {
	wide := utf16LE
	switch {
	case strings.HasPrefix(file, mark):
		return file[len(mark):], markedUTF8, nil
	case strings.HasPrefix(file, "\xff\xfe"):
	case strings.HasPrefix(file, "\xfe\xff"):
		wide = utf16BE
	case isLatin1(file):
		return Show(file), latin1, nil
	default:
		return file, UTF8, nil
	}
	text, _ := wide.utf16().NewDecoder().String(file[2:]) // damage is replaced, and shows below
	if again, _ := wide.Encode(text); again != file || IsBinary(text) {
		return "", UTF8, errors.New("the file starts like UTF-16 but is not, so an edit would damage it; convert it with a command such as iconv")
	}
	return text, wide, nil
}

// Encode returns the file that holds text.
func (c Charset) Encode(text string) (string, error) {
	switch c {
	case markedUTF8:
		return mark + text, nil
	case utf16LE, utf16BE:
		return c.utf16().NewEncoder().String(mark + text)
	case latin1:
		file := make([]byte, 0, len(text))
		for _, r := range text {
			if r >= 0x80 && (r < 0xa0 || r > 0xff) {
				i := slices.Index(windows1252, r)
				if i < 0 {
					return "", fmt.Errorf("the file is in Latin-1, which has no %q; do without it, or convert the file with a command such as iconv", r)
				}
				r = rune(0x80 + i)
			}
			file = append(file, byte(r))
		}
		return string(file), nil
	default:
		return text, nil
	}
}

func (c Charset) utf16() encoding.Encoding {
	if c == utf16BE {
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
}

// isLatin1 reports whether a text file has bytes beyond ASCII, and none of them are UTF-8.
func isLatin1(file string) bool {
	if utf8.ValidString(file) || IsBinary(file) {
		return false
	}
	return !strings.ContainsFunc(file, func(r rune) bool { return r >= utf8.RuneSelf && r != utf8.RuneError }) &&
		!strings.Contains(file, "\ufffd")
}

// Sniffed is how much of a file's start decides whether it is binary.
const Sniffed = 8 << 10

// IsBinary reports whether decoded content is no text, by git's rule.
func IsBinary(text string) bool { return strings.Contains(text[:min(len(text), Sniffed)], "\x00") }

// Show returns text as valid UTF-8, with each stray byte read as Latin-1.
func Show(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var shown strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			if r = rune(text[0]); r < 0xa0 {
				r = windows1252[r-0x80]
			}
		}
		shown.WriteRune(r)
		text = text[size:]
	}
	return shown.String()
}

// Cut returns at most the first n bytes of text, and splits no character.
func Cut(text string, n int) string {
	if len(text) <= n {
		return text
	}
	for end := n; end >= 0 && end > n-utf8.UTFMax; end-- {
		if utf8.RuneStart(text[end]) {
			return text[:end]
		}
	}
	return text[:n]
}

// NewReader drops a byte-order mark and decodes UTF-16. Other bytes pass through, for Show.
func NewReader(file io.Reader) io.Reader {
	start := make([]byte, len(mark))
	n, err := io.ReadFull(file, start)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return failed{err}
	}
	whole := io.MultiReader(bytes.NewReader(start[:n]), file)
	if n < 2 || start[0] < mark[0] {
		return whole
	}
	return transform.NewReader(whole, unicode.BOMOverride(transform.Nop))
}

type failed struct{ err error }

func (f failed) Read([]byte) (int, error) { return 0, f.err }
