package printable

import "testing"

func TestNoControlCharacterSurvives(t *testing.T) {
	const hostile = "a\x1b[2Jb\u009b\x9b\r\n\tc\u202ed é"
	if got, want := Line(hostile), "a\ufffd[2Jb\ufffd\ufffd   c\ufffdd é"; got != want {
		t.Errorf("Line = %q, want %q", got, want)
	}
	if got, want := Text(hostile), "a\ufffd[2Jb\ufffd\ufffd\n\tc\ufffdd é"; got != want {
		t.Errorf("Text = %q, want %q", got, want)
	}
}
