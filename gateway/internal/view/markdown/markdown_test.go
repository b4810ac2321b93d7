package markdown

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func show(s Stream, text string, piece int) string {
	var rows []string
	for ; text != ""; text = text[min(piece, len(text)):] {
		rows = append(rows, s.Write(text[:min(piece, len(text))])...)
		s.Rest()
	}
	return regexp.MustCompile(`\n\n+`).ReplaceAllString(strings.Join(append(rows, s.Rest()...), "\n"), "\n\n")
}

func TestLayoutIsTheSameHoweverTheTextIsCut(t *testing.T) {
	const text = "## 界 title\nSome *words* and `a_b*c`, \\*not\\* [a link](http://x), Vec<T> &#27;\x1b.\n\n" +
		"1. one that needs two rows to fit\n   - inner\n\n2. two\n   ```\n   in a list\n   ```\n\n> quoted\n\n" +
		"````go\n```\n\n\t# code\n````\n| a | n |\n|---|--:|\n| 界 | 100 |\n\n| key | text |\n|-|-|\n| k | far too long for a table here |\n"
	const want = "## 界 title\n\nSome words and `a_b*c`, *not*\na link (http://x), Vec<T>\n&#27;\ufffd.\n\n" +
		"1. one that needs two rows to\n   fit\n   • inner\n\n2. two\n     in a list\n\n▎ quoted\n\n" +
		"  ```\n  \n      # code\n\na     n\n───────\n界  100\n\nkey: k\ntext: far too long for a table\nhere\n"
	for _, piece := range []int{1, 7, len(text)} {
		if got := show(Stream{Width: 30}, text, piece); got != want {
			t.Errorf("in pieces of %d:\n%s", piece, got)
		}
	}
}

func TestSettledRowsComeBeforeTheEnd(t *testing.T) {
	s := Stream{Width: 30, Colour: true}
	if got, want := strings.Join(s.Write("**a b**\n```\ncode\nmo"), "|"), "\x1b[1ma\x1b[m \x1b[1mb\x1b[m||  \x1b[36mcode\x1b[m"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHugeAndDeepTextIsTakenInParts(t *testing.T) {
	for _, unit := range []string{"界", ">", "- ", "*a ", "[", "a\n", "|a|b\n|-|-\n"} {
		s := Stream{Width: 40, Colour: true}
		rows := append(s.Write(strings.Repeat(unit, 3*maxBlock/len(unit))+"the end"), s.Rest()...)
		got := strings.Join(rows, "\n")
		if len(s.block)+len(s.line) > 3*maxBlock || len(got) > 40*maxBlock || !utf8.ValidString(got) || !strings.Contains(got, "end") {
			t.Errorf("with %q, %d bytes are held and %d shown", unit, len(s.block)+len(s.line), len(got))
		}
	}
}
