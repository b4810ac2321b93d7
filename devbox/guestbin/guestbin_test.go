package guestbin

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"devgate/internal/link/wire"
	"devgate/internal/testing/testrig"
)

func TestEachBuildIsInstalledUnderItsOwnName(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "guests")
	for _, content := range []string{"old", "new", "old"} {
		source := filepath.Join(t.TempDir(), "build")
		if err := os.WriteFile(source, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		path, err := File(source).Install(dir)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := os.ReadFile(path); string(got) != content || !strings.HasPrefix(filepath.Base(path), wire.GuestName) {
			t.Errorf("%s holds %q, want %q", path, got, content)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 2 {
		t.Errorf("two builds left %v", entries)
	}
}

func TestOnlyAStaticProgramFitsAContainer(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("this machine's programs are not for Linux")
	}
	const dynamic = "/usr/bin/env"
	if !fits(testrig.Guest(t), true) || !fits(dynamic, false) || fits(dynamic, true) || fits("guestbin.go", false) {
		t.Error("a program was misjudged")
	}
}

func TestMissingGuestNamesTheFix(t *testing.T) {
	if _, err := Own("mips", true); err == nil || !strings.Contains(err.Error(), "linux/mips") || !strings.Contains(err.Error(), "make build") {
		t.Errorf("got %v", err)
	}
}
