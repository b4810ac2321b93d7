package text

import "testing"

func TestWholeLeavesOutOnlyTheStartOfACharacter(t *testing.T) {
	for data, want := range map[string]int{"": 0, "aé": 3, "a\xc3": 1, "a\xf0\x9f\x98": 1, "a\xff": 2, "\xe2\xe2": 1, "a\x80": 2} {
		if got := Whole([]byte(data)); got != want {
			t.Errorf("Whole(%q) = %d, want %d", data, got, want)
		}
	}
}
