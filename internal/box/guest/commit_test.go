//go:build linux

package guest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"devgate/internal/link/wire"
)

func TestCommitIsWholeOrNothingAndCanBeRepeated(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, name := range []string{"a", "b"} {
		if err := os.WriteFile(name, []byte("old"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want := func(after, files string) {
		t.Helper()
		got := ""
		_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, _ error) error {
			content, _ := os.ReadFile(path)
			got += fmt.Sprintf("%s=%s ", path, content)
			return nil
		})
		if got != files {
			t.Fatalf("after %s: got %s, want %s", after, got, files)
		}
	}
	old, other := sha256.Sum256([]byte("old")), sha256.Sum256([]byte("other"))
	changes := []wire.FileChange{
		{Path: dir + "/a", Size: 3, Was: old[:]}, {Path: dir + "/b", Remove: true, Was: old[:]}, {Path: dir + "/d/e/c", Size: 3},
	}
	const contents, untouched = "newadd", ".= a=old b=old "
	fails := func(why, contents string, more ...wire.FileChange) {
		t.Helper()
		if err := commitFiles(append(changes[:3:3], more...), strings.NewReader(contents)); err == nil || !strings.Contains(err.Error(), why) {
			t.Fatalf("got %v, want %q", err, why)
		}
		want(why, untouched)
	}
	for cut := range len(contents) {
		fails("EOF", contents[:cut])
	}
	// The file can be staged, but its name is too long for the last rename.
	long := dir + "/late/" + strings.Repeat("x", 300)
	fails("change "+long, contents, wire.FileChange{Path: long})
	changes[1].Was = other[:]
	fails("changed by something else", contents)
	changes[1].Was = old[:]
	for range 2 {
		if err := commitFiles(changes, strings.NewReader(contents)); err != nil {
			t.Fatal(err)
		}
		want("a commit", ".= a=new d= d/e= d/e/c=add ")
	}
}
