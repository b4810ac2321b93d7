package sink

import (
	"io"
	"strings"
	"testing"
)

func TestABufferKeepsOneEndHoweverTheTextIsSplit(t *testing.T) {
	for _, c := range []struct {
		writes, head, tail string
		cut                bool
	}{
		{"", "", "", false},
		{"ab|cd|", "abcd", "abcd", false},
		{"abcd|e|", "abcd", "bcde", true},
		{"a|bcdefg|h", "abcd", "efgh", true},
	} {
		head, tail := Head(4), Tail(4)
		for piece := range strings.SplitSeq(c.writes, "|") {
			if _, err := io.WriteString(io.MultiWriter(head, tail), piece); err != nil {
				t.Fatal(err)
			}
		}
		if head.String() != c.head || tail.String() != c.tail || head.Cut() != c.cut || tail.Cut() != c.cut {
			t.Errorf("%q: the head is %q (cut: %v), and the tail %q (cut: %v)", c.writes, head, head.Cut(), tail, tail.Cut())
		}
	}
}

func TestADetachedWriterPassesNothingOn(t *testing.T) {
	var got strings.Builder
	w := Lock(&got)
	_, before := io.WriteString(w, "before")
	w.Detach()
	if _, after := io.WriteString(w, "after"); before != nil || after == nil || got.String() != "before" {
		t.Errorf("the errors are %v and %v, and it passed on %q", before, after, got.String())
	}
}
