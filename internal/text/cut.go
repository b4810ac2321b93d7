package text

import "unicode/utf8"

// Cut returns at most the first n bytes of s, and splits no character.
func Cut(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for end := n; end >= 0 && end > n-utf8.UTFMax; end-- {
		if utf8.RuneStart(s[end]) {
			return s[:end]
		}
	}
	return s[:n]
}

// Whole returns the length of data without the start of a character at its end.
func Whole(data []byte) int {
	for i := max(len(data)-utf8.UTFMax+1, 0); i < len(data); i++ {
		if !utf8.FullRune(data[i:]) {
			return i
		}
	}
	return len(data)
}
