package text

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

func TestOnlyAMarkChangesHowBytesAreRead(t *testing.T) {
	for file, want := range map[string]string{
		"": "", "é": "é", "\xef\xbb\xbf": "", "\xef\xbb\xbfé": "é", "\xef\xbb\xbf\xef\xbb\xbf": "\ufeff", "\xff\xfe": "",
		"\xff\xfea\x00\x3d\xd8\x00\xde": "a😀", "\xfe\xff\x00a": "a",
		"caf\xe9": "caf\xe9", "\xff": "\xff", "\xef\xbb\xbfé\xe9": "é\xe9", "a\x00b\x00": "a\x00b\x00",
	} {
		streamed, err := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(file))))
		if string(streamed) != want || err != nil {
			t.Errorf("%q is read as %q, %v", file, streamed, err)
		}
		if got, e, err := DecodeFile(file); got != want || e.Encode(got) != file || err != nil {
			t.Errorf("%q is edited as %q, %v, and saved as %q", file, got, err, e.Encode(got))
		}
	}
}

func TestWhatIsNotTextIsRefusedWithItsPlace(t *testing.T) {
	for file, want := range map[string]string{
		"\ufffd\ncaf\xe9":               "not UTF-8: line 2 has the byte 0xE9",
		"\xef\xbb\xbf\xc3":              "not UTF-8: line 1 has the byte 0xC3",
		"a\x00b\x00":                    "line 1 has a NUL",
		"\xff\xfe\x00\x00a\x00\x00\x00": "line 1 has a NUL",
	} {
		if _, err := Decode([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want %q", file, err, want)
		}
	}
}

func TestDamagedUTF16IsNotEdited(t *testing.T) {
	for _, file := range []string{"\xff\xfea", "\xff\xfe\x00\xd8a\x00", "\xff\xfe\x00\x00a\x00\x00\x00"} {
		if got, _, err := DecodeFile(file); err == nil {
			t.Errorf("%q gives %q", file, got)
		}
	}
}

func TestEachStrayByteIsShown(t *testing.T) {
	if got := Show("é\xcf\xf0a"); got != "é\ufffd\ufffda" {
		t.Errorf("got %q", got)
	}
}

func FuzzNoByteIsLost(f *testing.F) {
	for _, file := range []string{"é😀", "caf\xe9", "\xef\xbb\xbfa", "\xff\xfea\x00", "\xfe\xff\xd8\x00", "a\x00"} {
		f.Add(file, uint8(3))
	}
	f.Fuzz(func(t *testing.T, file string, n uint8) {
		decoded, err := Decode([]byte(file))
		if isText := utf8.ValidString(decoded) && !strings.Contains(decoded, "\x00"); isText != (err == nil) {
			t.Errorf("%q gives %q, %v", file, decoded, err)
		}
		if edited, e, err := DecodeFile(file); err == nil && (edited != decoded || e.Encode(edited) != file) {
			t.Errorf("%q is edited as %q, and saved as %q", file, edited, e.Encode(edited))
		}
		shown := Show(decoded)
		cut := Cut(shown, int(n))
		if !utf8.ValidString(cut) || !strings.HasPrefix(shown, cut) || len(cut) > int(n) || cut != shown && len(cut) <= int(n)-utf8.UTFMax {
			t.Errorf("the first %d bytes of %q are %q", n, shown, cut)
		}
	})
}
