package acp

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	sdk "github.com/coder/acp-go-sdk"
)

var hunkHeader = regexp.MustCompile(`^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@`)

// diffContent gives each hunk of a unified diff as the protocol has it: as the text before and after. paths holds
// the files' whole names.
func diffContent(diff string, paths []string) (content []sdk.ToolCallContent) {
	var from, to string
	for lines := strings.SplitAfter(diff, "\n"); len(lines) > 0; {
		line := lines[0]
		lines = lines[1:]
		if name, ok := strings.CutPrefix(line, "--- "); ok {
			from = wholeName(name, paths)
		} else if name, ok := strings.CutPrefix(line, "+++ "); ok {
			to = wholeName(name, paths)
		} else if header := hunkHeader.FindStringSubmatch(line); header != nil {
			var before, after string
			if before, after, lines = readHunk(header, lines); from == "" {
				content = append(content, sdk.ToolDiffContent(to, after))
			} else {
				content = append(content, sdk.ToolDiffContent(cmp.Or(to, from), after, before))
			}
		}
	}
	return content
}

// readHunk goes by the header's counts, because a removed line can look like a file's name.
func readHunk(header, lines []string) (before, after string, rest []string) {
	var sides [2]strings.Builder
	var left [2]int
	for i := range left {
		left[i], _ = strconv.Atoi(cmp.Or(header[i+1], "1"))
	}
	for ; len(lines) > 0 && left[0]+left[1] > 0 && lines[0] != ""; lines = lines[1:] {
		for i, mark := range []byte("-+") {
			if lines[0][0] == mark || lines[0][0] == ' ' {
				sides[i].WriteString(lines[0][1:])
				left[i]--
			}
		}
	}
	return sides[0].String(), sides[1].String(), lines
}

// wholeName returns "" for a side that has no file.
func wholeName(name string, paths []string) (whole string) {
	name = strings.TrimSuffix(name, "\n")
	if plain, err := strconv.Unquote(name); err == nil {
		name = plain
	}
	if name == "/dev/null" || len(name) < 2 {
		return ""
	}
	// After "a" or "b". Of several files with that end, the diff names a deeper one by more of its path.
	for _, path := range paths {
		if strings.HasSuffix(path, name[1:]) && (whole == "" || len(path) < len(whole)) {
			whole = path
		}
	}
	return cmp.Or(whole, name[1:])
}
