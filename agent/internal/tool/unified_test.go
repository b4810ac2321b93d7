package tool

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"

	"devgate/agent/internal/workspace"
)

func TestDiffOfTheChangedPartIsThatOfTheWholeFile(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var before, after strings.Builder
		for i := range random.IntN(40) {
			line := fmt.Sprintln("line", i)
			switch random.IntN(25) {
			case 0:
				before.WriteString(line)
			case 1:
				after.WriteString(line)
			default:
				before.WriteString(line)
				after.WriteString(line)
			}
		}
		a, b := before.String(), after.String()
		if got, want := unifiedHunks(a, b), strings.TrimPrefix(udiff.Unified("a", "b", a, b), "--- a\n+++ b\n"); got != want {
			t.Fatalf("got\n%swant\n%s", got, want)
		}
	}
}

func TestShownDiffIsBounded(t *testing.T) {
	many := strings.Repeat("\n", 1<<20)
	for after, want := range map[string]string{
		many + "x\n":                         "@@ -1048574,3 +1048574,4 @@",
		"x" + many + "x":                     "too large to show",
		many + strings.Repeat("new\n", 9000): "+new\n[the rest of the diff is left out]\n",
	} {
		e := edits{files: files{Workspace: &workspace.Workspace{Dir: "/w"}}, drafts: []*fileDraft{
			{path: "/w/f", changed: true, before: fileState{exists: true, text: many}, is: fileState{exists: true, text: after}},
		}}
		if got := e.diff(); !strings.Contains(got, want) || len(got) > maxShownDiff+100 {
			t.Errorf("want %q in %d bytes that start with %.100q", want, len(got), got)
		}
	}
}

func TestRewrittenFileKeepsMixedLineEnds(t *testing.T) {
	if got := withLineEndsOf("a\r\nb\nc\r\nd\r\ne\n", "a\nb\nnew\nd\ne\n"); got != "a\r\nb\nnew\r\nd\r\ne\n" {
		t.Errorf("got %q", got)
	}
}
