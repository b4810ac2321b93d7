package search

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"devgate/internal/link/match"
	"devgate/internal/link/wire"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestStuckSearchEndsAndSaysSo(t *testing.T) {
	got, err := collect(time.Millisecond, "nothing", func(*report) error {
		<-t.Context().Done()
		return nil
	})
	if !strings.Contains(got, "stopped after 1ms") || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestGrepOfLongLinesAndOfTooManyIsBounded(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	write(t, dir+"/f", strings.Repeat("x", maxHeld-3)+"needle\n"+strings.Repeat("é", 5000)+"needle"+strings.Repeat("é", 5000)+"\nneedle")
	write(t, dir+"/many", strings.Repeat(strings.Repeat("y", 300)+"\n", 30_000))
	for pattern, want := range map[string]string{
		"needle$": fmt.Sprintf("f:1:[a match near byte %d of a line too long to show]\nf:3:needle\n", maxHeld-3),
		"^dle":    "[no line matches]\n",
		"needleé": "f:2:…" + strings.Repeat("é", 50) + "needle" + strings.Repeat("é", 145) + "…\n",
	} {
		if got, err := Grep(wire.Search{Path: dir + "/f", Dir: dir, Pattern: pattern}); got != want || err != nil {
			t.Errorf("%s gives %q, %v", pattern, got, err)
		}
	}
	got, err := Grep(wire.Search{Path: dir, Dir: dir, Pattern: "y", Glob: "many"})
	if len(got) > match.MaxShown+300 || !strings.Contains(got, "stopped at 8 MiB") || err != nil {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestGrepNamesFilesThatAreNotUTF8(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/a", "\xff\xfe\xe9\x00")
	for i := range maxNamed + 2 {
		write(t, fmt.Sprint(dir, "/b", i), "\xe9\n\xe9\n")
	}
	got, err := Grep(wire.Search{Path: dir, Dir: dir, Pattern: "é"})
	if !strings.HasPrefix(got, "a:1:é\n[not UTF-8") || !strings.HasSuffix(got, ": b0, b1, b2, b3, b4 and 2 more]\n") || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTreeIsBoundedAndShowsTheTopFirst(t *testing.T) {
	for _, name := range []string{"f", strings.Repeat("n", 200)} {
		dir := t.TempDir()
		for i := range 300 {
			write(t, fmt.Sprintf("%s/d%d/%s%02d", dir, i/30, name, i%30), "")
		}
		write(t, dir+"/z/1/2/3/4/5/AGENTS.md", "x")
		got, _ := Survey(wire.Survey{Home: dir, Dir: dir})
		if len(got.Tree) > wire.MaxTree || !strings.HasSuffix(got.Tree, "d9/\n  [30 more]\nz/\n  [1 more]\n") && !strings.Contains(got.Tree, "d9/\n  [30 more]\nz/\n  1/\n") ||
			!strings.Contains(got.Tree, "24\n  [5 more]\nd1/\n") || got.Deeper != "z/1/2/3/4/5/AGENTS.md" {
			t.Errorf("got %+v", got)
		}
	}
}

func TestGuidesOutsideTheHomeEndAtTheirRepository(t *testing.T) {
	dir := t.TempDir()
	for _, folder := range []string{"", "/home", "/repo", "/repo/sub", "/repo/.git"} {
		write(t, dir+folder+"/AGENTS.md", "in "+folder)
	}
	var got []string
	for _, guide := range guides(dir+"/home", dir+"/repo/sub") {
		got = append(got, guide.Text)
	}
	if fmt.Sprint(got) != "[in /home in /repo in /repo/sub]" {
		t.Errorf("got %q", got)
	}
}
