package ignore

import "strings"

// pattern is one line of a .gitignore.
type pattern struct {
	// parts match one name each, except "**", which matches any number.
	parts []string
	// anywhere marks a pattern without a slash, which is matched with the last name alone.
	anywhere, negated, onlyDirs bool
}

func parse(text string) []pattern {
	var patterns []pattern
	for line := range strings.SplitSeq(text, "\n") {
		line = trimSpaces(strings.TrimSuffix(line, "\r"))
		if line == "" || line[0] == '#' {
			continue
		}
		var p pattern
		line, p.negated = strings.CutPrefix(line, "!")
		line, p.onlyDirs = strings.CutSuffix(line, "/")
		p.anywhere = !strings.Contains(line, "/")
		p.parts = strings.Split(strings.TrimPrefix(strings.ReplaceAll(line, `\/`, "/"), "/"), "/")
		if last := len(p.parts) - 1; !p.anywhere && isAnyDepth(p.parts[last]) {
			p.parts = append(p.parts[:last], "*", "**") // what is inside, not the folder itself
		}
		patterns = append(patterns, p)
	}
	return patterns
}

// trimSpaces cuts the spaces at the end that no backslash protects.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

func isAnyDepth(part string) bool { return len(part) > 1 && strings.Trim(part, "*") == "" }

func (p pattern) matches(names []string, isDir bool) bool {
	switch {
	case p.onlyDirs && !isDir:
		return false
	case p.anywhere:
		return matchName(p.parts[0], names[len(names)-1])
	}
	// Only the last wildcard is ever tried again, here and in matchName, so no pattern takes exponential time.
	i, n, retryI, retryN := 0, 0, -1, 0
	for i < len(p.parts) || n < len(names) {
		switch {
		case i < len(p.parts) && isAnyDepth(p.parts[i]):
			i++
			retryI, retryN = i, n
		case i < len(p.parts) && n < len(names) && matchName(p.parts[i], names[n]):
			i, n = i+1, n+1
		case retryI >= 0 && retryN < len(names):
			retryN++
			i, n = retryI, retryN
		default:
			return false
		}
	}
	return true
}

// matchName goes by bytes, as git does. path.Match has other brackets, and fails on names that are not UTF-8.
func matchName(part, name string) bool {
	i, n, retryI, retryN := 0, 0, -1, 0
	for i < len(part) || n < len(name) {
		if i < len(part) && part[i] == '*' {
			i++
			retryI, retryN = i, n
			continue
		}
		if i < len(part) && n < len(name) {
			if width := matchByte(part[i:], name[n]); width > 0 {
				i, n = i+width, n+1
				continue
			}
		}
		if retryI < 0 || retryN == len(name) {
			return false
		}
		retryN++
		i, n = retryI, retryN
	}
	return true
}

// matchByte returns the length of part's first element if that matches c, and else 0.
func matchByte(part string, c byte) int {
	switch part[0] {
	case '[':
		return matchSet(part, c)
	case '\\':
		if len(part) > 1 && part[1] == c {
			return 2
		}
	case '?', c:
		return 1
	}
	return 0
}

func matchSet(part string, c byte) int {
	i, found := 1, false
	negated := i < len(part) && (part[i] == '!' || part[i] == '^')
	if negated {
		i++
	}
	next := func() byte {
		if part[i] == '\\' && i+1 < len(part) {
			i++
		}
		i++
		return part[i-1]
	}
	for first := i; i < len(part); {
		if part[i] == ']' && i > first {
			if found == negated {
				return 0
			}
			return i + 1
		}
		if rest, ok := strings.CutPrefix(part[i:], "[:"); ok {
			if name, _, ok := strings.Cut(rest, ":]"); ok && !strings.Contains(name, "]") {
				for ranges := class(name); ranges != ""; ranges = ranges[2:] {
					found = found || ranges[0] <= c && c <= ranges[1]
				}
				i += len("[::]") + len(name)
				continue
			}
		}
		low := next()
		found = found || c == low
		if i+1 < len(part) && part[i] == '-' && part[i+1] != ']' {
			i++
			high := next()
			found = found || low <= c && c <= high
		}
	}
	return 0
}

// class returns the first and last byte of each range in a POSIX class.
func class(name string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
		"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "  \t\n\r\r", "upper": "AZ", "xdigit": "09AFaf",
	}[name]
}
