// Package text is the one place where bytes become text: they are UTF-8, unless a byte-order mark says otherwise.
package text

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader obeys and drops a byte-order mark. Without one, all bytes pass as they are, valid or not.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode returns what a user gave as text. Its error names the cause, the line and the fix, but not the input.
func Decode(content []byte) (string, error) {
	decoded, err := io.ReadAll(NewReader(bytes.NewReader(content)))
	if err != nil {
		return "", err
	}
	return string(decoded), Check(string(decoded))
}

// Check returns an error unless s is UTF-8 without a NUL.
func Check(s string) error {
	for i, r := range s {
		line := func() int { return strings.Count(s[:i], "\n") + 1 }
		if r == 0 {
			return fmt.Errorf("it is not text: line %d has a NUL byte, as in a binary file or in UTF-16 without a byte-order mark; save it as UTF-8", line())
		}
		if r == utf8.RuneError && !strings.HasPrefix(s[i:], "\ufffd") {
			return fmt.Errorf("it is not UTF-8: line %d has the byte 0x%02X; save it as UTF-8", line(), s[i])
		}
	}
	return nil
}
