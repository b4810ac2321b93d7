package lineedit

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

func TestKeysEditTheText(t *testing.T) {
	for typed, want := range map[string]string{
		"ae\u0301👩‍👩‍👧\x7f\x7f":                     "a|",
		"one two\x1bb\x0b\x01\x19 ":                 "two |one ",
		"a/b c/d\x17\x1b\x7f":                       "a/|",
		"ab\ncd\x15\x15":                            "ab|",
		"界界\x1b\rab\x1bOA":                          "界|界\nab",
		"abc\x1b[H\x1b[3~\x04\x1b[15~\x1b[F":        "c|",
		"one two\x01\x1b[1;5C\x1bd":                 "one|",
		"new\x1b[A\x1b[A\x1b[A":                     "first|",
		"new\x1b[A\x1b[B\x1b[B":                     "new|",
		"\x1b[200~a\r\nb\rc\x03\x1b[A\x1b[201~\xff": "a\nb\nc\x03\x1b[A\ufffd|",
	} {
		e, d := Editor{history: []string{"first", "second"}}, Decoder{Limit: 100}
		for _, key := range d.Decode([]byte(typed)) {
			e.Press(key)
		}
		if got := e.text[:e.cursor] + "|" + e.text[e.cursor:]; got != want {
			t.Errorf("%q gives %q, want %q", typed, got, want)
		}
	}
}

func TestKeysMayComeByteByByte(t *testing.T) {
	d := Decoder{Limit: 8}
	var got []Key
	for _, b := range []byte("界\x1b[A\x1b[200~a\x1b[0n\r\x1b[201~\x1b[200~" + strings.Repeat("y\r", 50) + "\x1b[201~\x1bx\r") {
		got = append(got, d.Decode([]byte{b})...)
	}
	want := []Key{{Typed, "界"}, {Kind: up}, {Pasted, "a\n"}, {Kind: Ready}, {Kind: PastedTooMuch}, {Typed, "x"}, {Kind: Enter}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnyKeysLeaveTextThatFits(t *testing.T) {
	pieces := []string{"a", "word ", "界", "\u0301", "🙂", "\xe7", "\u009b", "\u202e", pasteStart, pasteEnd, pasteEnd, "\x1b", "["}
	for sequence := range kinds {
		pieces = append(pieces, sequence)
	}
	slices.Sort(pieces)
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		e, d := Editor{history: []string{"x\ny"}}, Decoder{Limit: 100}
		for range 200 {
			for _, key := range d.Decode([]byte(pieces[random.IntN(len(pieces))])) {
				e.Press(key)
			}
			l := Lay(e.text, e.cursor, 8, 3)
			misfit := func(row string) bool {
				return ansi.StringWidth(row) >= 8 || strings.ContainsFunc(row, unicode.IsControl)
			}
			if !utf8.ValidString(e.text) || len(l.Rows) > 3 || l.Offset > len(l.Rows[l.Row]) || slices.ContainsFunc(l.Rows, misfit) {
				t.Fatalf("%q at %d is laid out as %+v", e.text, e.cursor, l)
			}
		}
	}
}
