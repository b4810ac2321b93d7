package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryWayOfSavingGivesTheSameText(t *testing.T) {
	for name, saved := range map[string]string{
		"plain":            "a\né\n",
		"CRLF":             "a\r\né\r\n",
		"CR":               "a\ré\r",
		"BOM":              "\ufeffa\né\n",
		"joined files":     "\ufeffa\r\n\ufeffé\r\n",
		"Ctrl-Z":           "a\r\né\r\n\x1a",
		"UTF-16LE":         "\xff\xfea\x00\r\x00\n\x00\xe9\x00\r\x00\n\x00",
		"UTF-16BE":         "\xfe\xff\x00a\x00\n\x00\xe9\x00\n",
		"UTF-16LE, no BOM": "a\x00\n\x00\xe9\x00\n\x00",
		"UTF-16BE, no BOM": "\x00a\x00\n\x00\xe9\x00\n",
		"UTF-32LE":         "\xff\xfe\x00\x00a\x00\x00\x00\n\x00\x00\x00\xe9\x00\x00\x00\n\x00\x00\x00",
	} {
		if got := Decode([]byte(saved)); got != "a\né\n" {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestOtherBytesPassThrough(t *testing.T) {
	for _, text := range []string{"", "a", "caf\xe9\n", "one\rline\n"} {
		if got := Decode([]byte(text)); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestReadStopsAtItsLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if _, err := Read(path, 1); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	for size, fits := range map[int]bool{1 << 20: true, 1<<20 + 1: false} {
		if err := os.WriteFile(path, []byte(strings.Repeat("a", size)), 0o600); err != nil {
			t.Fatal(err)
		}
		text, err := Read(path, 1)
		if fits && len(text) != size || !fits && (err == nil || !strings.Contains(err.Error(), "1 MiB")) {
			t.Errorf("%d bytes gave %d and %v", size, len(text), err)
		}
	}
}
