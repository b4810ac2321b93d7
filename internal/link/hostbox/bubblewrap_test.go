package hostbox

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"devgate/internal/testing/testrig"
)

func TestHiddenPathsAreCoveredEvenAmongThePrograms(t *testing.T) {
	testrig.NeedBubblewrap(t)
	link := filepath.Join(t.TempDir(), "state")
	if err := os.Symlink("/usr/share", link); err != nil {
		t.Fatal(err)
	}
	look := func(hide ...string) string {
		const script = `[ -n "$(ls -A /usr/share)" ] && echo folder; [ -s /usr/bin/env ] && echo file; true`
		out, err := exec.Command("bwrap", slices.Concat(namespaces(true), hiding(hide), []string{"/bin/sh", "-c", script})...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return string(out)
	}
	if seen := look("", "/", "/no/such/path"); seen != "folder\nfile\n" {
		t.Errorf("with nothing to hide, a box sees %q", seen)
	}
	if seen := look(link, "/usr/share/doc", "/usr/bin/env"); seen != "" {
		t.Errorf("a box sees the hidden %q", seen)
	}
}
