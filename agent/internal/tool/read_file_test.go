package tool

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestPageIsBoundedAndSaysWhatItLeftOut(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for _, c := range []struct {
		file         string
		first, limit int
		want         string
	}{
		{"", 1, 5, "[the file is empty]"},
		{"a\r\n\nb", 1, 5, "     1\ta\n     2\t\n     3\tb\n"},
		{"\xcf\xf0\n", 1, 5, "     1\t\ufffd\ufffd\n[the file is not UTF-8, and each byte that is not is shown as \ufffd; to read those, use a command such as iconv -f ENCODING]\n"},
		{"x" + strings.Repeat("é", maxLine), 1, 5, "     1\tx" + strings.Repeat("é", maxLine/2-1) + " [the rest of this line is left out]\n"},
		{"a\nb\n", 1, 2, "     1\ta\n     2\tb\n"},
		{long + "\nb\nc\n", 2, 1, "     2\tb\n[the file goes on; read from offset 3 for more]"},
		{long + "\nb\n", 1, 5, "     1\t" + long[:maxLine] + " [the rest of this line is left out]\n     2\tb\n"},
	} {
		p, err := readPage(strings.NewReader(c.file), c.first, c.limit)
		if got, _ := p.describe(); got != c.want || err != nil {
			t.Errorf("%.20q from line %d gives %.100q, %v", c.file, c.first, got, err)
		}
	}
	p, _ := readPage(strings.NewReader(strings.Repeat(long[:1000]+"\n", 1000)), 1, usualLines)
	got, _ := p.describe()
	if next := fmt.Sprintf("offset %d ", strings.Count(got, "\n")+1); len(got) > maxPage+2*maxLine || !strings.Contains(got, next) {
		t.Errorf("a page of %d bytes ends in %q; want %q", len(got), got[len(got)-60:], next)
	}
}

func TestFileThatBreaksOffIsNoShortFile(t *testing.T) {
	broken := errors.New("broken")
	for _, lines := range []int{1, 100000} {
		file := io.MultiReader(strings.NewReader(strings.Repeat("a\n", lines)+"half"), iotest.ErrReader(broken))
		if _, err := readPage(file, lines, 10); !errors.Is(err, broken) {
			t.Errorf("after %d lines the error is %v", lines, err)
		}
	}
}
