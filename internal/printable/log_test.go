package printable

import (
	"encoding/json"
	"testing"
)

func TestLogBreaksCommandsOfCIRunners(t *testing.T) {
	for text, want := range map[string]string{
		"::error::x":                     `\::error::x`,
		"a\n \t\u00a0::add-mask::x":      "a\n \t\u00a0\\::add-mask::x",
		"\u200b:\u200b:error::x":         "\u200b\\:\u200b:error::x",
		"\r:\r:error::x":                 `\::error::x`,
		"see ###[error]x ##vso[task.x]y": `see ###\[error]x ##vso\[task.x]y`,
		"std::vector #[derive] ## [1.0]": "std::vector #[derive] ## [1.0]",
	} {
		if got := Log(text); got != want {
			t.Errorf("Log(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestJSONKeepsItsValue(t *testing.T) {
	const value = "##[error]é\u009b\x7f\u202e\x1b"
	encoded, err := json.Marshal([]string{value})
	if err != nil {
		t.Fatal(err)
	}
	got := JSON(string(encoded) + "\r\n")
	if want := `["##\u005berror]é\u009b\u007f\u202e\u001b"]` + "\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	var decoded []string
	if err := json.Unmarshal([]byte(got), &decoded); err != nil || decoded[0] != value {
		t.Errorf("it decodes to %q, %v", decoded, err)
	}
}
