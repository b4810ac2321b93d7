package text

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFileIsDecodedOrRefusedWithTheCause(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for content, want := range map[string]string{
		"\xef\xbb\xbfé":              "é, <nil>",
		"\xff\xfe\xe9\x00":           "é, <nil>",
		"\xe9":                       "not UTF-8: line 1",
		"a\x00":                      "UTF-16 without a byte-order mark",
		strings.Repeat("a", 1<<20+1): "larger than the limit of 1 MiB",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadFile(path, 1); !strings.Contains(fmt.Sprintf("%s, %v", got, err), want) {
			t.Errorf("%.20q gives %.20q, %v; want %s", content, got, err, want)
		}
	}
}

func TestALoneCREndsALineOnlyInTextWithoutLF(t *testing.T) {
	for given, want := range map[string]string{"a\r\nb\r\n": "a\nb\n", "a\rb\r": "a\nb\n", "a\rb\n": "a\rb\n"} {
		if got := WithLF(given); got != want {
			t.Errorf("%q becomes %q; want %q", given, got, want)
		}
	}
}
