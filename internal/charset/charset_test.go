package charset

import (
	"io"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestFilesAreReadAsTheirText(t *testing.T) {
	for file, want := range map[string]string{
		"": "", "é": "é", "\xef\xbb\xbfé": "é", "\xe9 \x80": "é €", "\xff": "ÿ", "\xef\xbb\xbfé\xe9": "éé",
		"\xff\xfea\x00\x3d\xd8\x00\xde": "a😀", "\xfe\xff\x00a": "a",
	} {
		text, _, err := Decode(file)
		streamed, _ := io.ReadAll(NewReader(strings.NewReader(file)))
		if Show(text) != want || Show(string(streamed)) != want || err != nil {
			t.Errorf("%q gives %q and %q, %v", file, text, streamed, err)
		}
	}
}

func TestWhatDecodesEncodesToTheSameBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"\xff\xfe", "\xfe\xff", mark, "a", "a\x00", "é", "\xe9", "\x81", "\x93", "\x00\xd8", "\ufffd", "\r\n"}
	seen := map[Charset]bool{}
	for range 20_000 {
		file := ""
		for range random.IntN(5) {
			file += pieces[random.IntN(len(pieces))]
		}
		text, c, err := Decode(file)
		if err != nil {
			continue
		}
		seen[c] = true
		if again, err := c.Encode(text); again != file || err != nil {
			t.Fatalf("%q comes back as %q, %v", file, again, err)
		}
	}
	if len(seen) != 5 {
		t.Errorf("only %v were decoded", seen)
	}
}
