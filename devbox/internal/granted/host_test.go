package granted

import (
	"os"
	"path/filepath"
	"testing"

	"devgate/internal/config"
)

func TestNoCopyGoesWhereGitTakesOrders(t *testing.T) {
	dir := t.TempDir()
	if err := os.MkdirAll(filepath.Join(dir, "app/.git/hooks"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("app/.git", filepath.Join(dir, "link")); err != nil {
		t.Fatal(err)
	}
	folders := Folders{Grants: config.Grants{{Path: dir, Write: true}}}
	for to, refused := range map[[2]string]bool{
		{"app/.git/hooks/pre-commit"}: true, {"link/config"}: true, {"new/.git"}: true, {".", "app"}: true,
		{"app/main.go"}: false, {"app", ".gitignore"}: false,
	} {
		destination, _, err := folders.Place("ana", filepath.Join(dir, to[0]), to[1])
		if (err != nil) != refused {
			t.Errorf("%q: got %v", to, err)
		}
		if err == nil {
			_ = destination.Folder.Close()
		}
	}
}
