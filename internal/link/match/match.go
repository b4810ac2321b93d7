// Package match has the rules that the agent's searches share, those of a box's files and those of texts on the gateway.
package match

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"devgate/internal/text"
)

const (
	// MaxShown is the most that the model gets.
	MaxShown = 16 << 10
	// Patience is how long a search may take.
	Patience = 30 * time.Second
	// maxExcerpt is how much of a line is shown.
	maxExcerpt = 400
)

// Relative returns path as a tool that works in dir takes it.
func Relative(dir, path string) string {
	return strings.TrimPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Anchor checks a pattern, and makes one without a slash match at any depth.
func Anchor(pattern string) (string, error) {
	if !doublestar.ValidatePattern(pattern) {
		return "", fmt.Errorf(`%.200q is not a glob pattern; close each [ and {, or put \ before it`, pattern)
	}
	if !strings.Contains(pattern, "/") {
		return "**/" + cmp.Or(pattern, "*"), nil
	}
	return strings.TrimPrefix(pattern, "./"), nil
}

// Excerpt returns a line, or the part of a long one around a match.
func Excerpt(line string, at int) string {
	if len(line) <= maxExcerpt {
		return line
	}
	if before := text.Cut(line, max(at-maxExcerpt/4, 0)); before != "" {
		line = "…" + line[len(before):]
	}
	if len(line) > maxExcerpt {
		line = text.Cut(line, maxExcerpt) + "…"
	}
	return line
}
