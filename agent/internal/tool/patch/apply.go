package patch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const (
	// maxWork bounds the bytes that are compared for one file, since lines that repeat make a search quadratic.
	maxWork = 1 << 30
	// maxIndented bounds the white space that added lines take from one file.
	maxIndented = 16 << 20
)

// tolerances are the ways to compare lines, from the strictest on. The last also takes U+FFFD for a byte that is not
// UTF-8, which is how a model sees it.
var tolerances = [...]func(string) string{
	func(line string) string { return line },
	func(line string) string { return strings.TrimRightFunc(line, unicode.IsSpace) },
	strings.TrimSpace,
	func(line string) string { return strings.Map(plain, strings.TrimSpace(line)) },
}

// plain turns typographic dashes, quotes and spaces into those of ASCII.
func plain(r rune) rune {
	switch {
	case r < 0x80:
	case r >= '\u2010' && r <= '\u2015', r == '\u2212':
		return '-'
	case r >= '\u2018' && r <= '\u201b':
		return '\''
	case r >= '\u201c' && r <= '\u201f':
		return '"'
	case unicode.Is(unicode.Zs, r):
		return ' '
	}
	return r
}

// source is a file whose every line has an end. Places in it are the offsets at which lines start.
type source struct {
	text           string
	chunks         []chunk
	work, indented int
	// last has, for each tolerance that has failed once, the last place of each line that the chunks name.
	last [len(tolerances)]map[string]int
	// loose is set once a line has matched that the patch does not give exactly.
	loose bool
	// unproven has, by its first byte, an added line that starts with other white space than the old lines around it.
	unproven map[byte]string
}

// Apply returns text with the file's updates. Lines that are kept keep their bytes, however loosely they matched, and
// added lines are indented and end like their neighbours. A text that lacks its last line end still does.
func (f File) Apply(text string) (string, error) {
	s := &source{text: text, chunks: f.chunks, unproven: map[byte]string{}}
	unended := text != "" && !strings.HasSuffix(text, "\n")
	if strings.HasSuffix(text, "\r") {
		s.text += "\n"
	} else if unended {
		s.text += s.endBefore(strings.LastIndexByte(text, '\n') + 1)
	}
	var out strings.Builder
	out.Grow(len(s.text))
	var anchors []string
	done := 0
	for i, c := range f.chunks {
		// A second change in one function often names that function again.
		if slices.Equal(c.anchors, anchors) && len(c.old()) > 0 {
			c.anchors = nil
		} else {
			anchors = c.anchors
		}
		at, err := s.locate(&c, done)
		if s.work > maxWork {
			err = errors.New("the file has too many lines that are alike; start with a line that is rare")
		}
		if err == nil {
			err = s.reindent(&c, at)
		}
		if err != nil {
			return "", fmt.Errorf("change %d: %w", i+1, err)
		}
		out.WriteString(s.text[done:at])
		done = s.rewrite(&out, c, at)
	}
	if err := s.checkUnproven(); err != nil {
		return "", err
	}
	out.WriteString(s.text[done:])
	result := out.String()
	if unended {
		result = strings.TrimSuffix(result, "\n")
		if !strings.HasSuffix(text, "\r") {
			result = strings.TrimSuffix(result, "\r")
		}
	}
	return result, nil
}

// rewrite writes the chunk's new lines, and returns where its old ones end.
func (s *source) rewrite(out *strings.Builder, c chunk, at int) int {
	lineEnd := s.endBefore(at)
	for _, line := range c.lines {
		if line[0] == '+' {
			out.WriteString(line[1:] + lineEnd)
			continue
		}
		_, next := s.line(at)
		if line[0] == ' ' {
			out.WriteString(s.text[at:next])
		}
		at, lineEnd = next, s.endBefore(next)
	}
	return at
}

// line returns the line at a place, without its end, and the next place.
func (s *source) line(at int) (string, int) {
	line, _, _ := strings.Cut(s.text[at:], "\n")
	s.work += len(line) + 16
	return strings.TrimSuffix(line, "\r"), at + len(line) + 1
}

// endBefore returns the end of the line before a place, or else of the first line.
func (s *source) endBefore(at int) string {
	if strings.HasSuffix(s.text[:cmp.Or(at, strings.IndexByte(s.text, '\n')+1)], "\r\n") {
		return "\r\n"
	}
	return "\n"
}

// locate returns where a chunk applies. It drops blank lines at the chunk's end that the file does not have.
func (s *source) locate(c *chunk, from int) (int, error) {
	anchored := from
	for _, anchor := range c.anchors {
		if anchored = s.findAnchor(anchor, from); anchored < 0 {
			return 0, fmt.Errorf("the line after @@ was not found: %.200q; copy it from the file, and keep changes in the file's order", anchor)
		}
		_, from = s.line(anchored)
	}
	old := c.old()
	switch {
	case len(old) > 0:
	case c.numbered && s.text != "" && !c.atEnd:
		return 0, errors.New("line numbers are not used; give the lines around the change, each after a space")
	case len(c.anchors) > 0 && !c.atEnd:
		return from, nil
	default:
		return len(s.text), nil
	}
	for {
		if at := s.find(old, from, c.atEnd); at >= 0 {
			return at, nil
		}
		// The anchor may be given again as the first line.
		if anchored < from {
			if at := s.find(old, anchored, c.atEnd); at >= 0 {
				return at, nil
			}
		}
		if len(old) == 1 || c.lines[len(c.lines)-1] != " " || s.work > maxWork {
			return 0, s.explain(old, from, c.atEnd)
		}
		c.lines, old = c.lines[:len(c.lines)-1], old[:len(old)-1]
	}
}

// findAnchor also takes the start of a line, such as a function's name without its parameters.
func (s *source) findAnchor(anchor string, from int) int {
	if at := s.find([]string{anchor}, from, false); at >= 0 {
		return at
	}
	anchor = strings.TrimSpace(strings.TrimSuffix(anchor, "@@"))
	inWord := func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	for at := from; at < len(s.text); {
		line, next := s.line(at)
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), anchor); ok && strings.IndexFunc(rest, inWord) != 0 {
			s.loose = true
			return at
		}
		at = next
	}
	return -1
}

// find returns the first place from which the file has these lines, by the strictest comparison that finds one, or -1.
func (s *source) find(lines []string, from int, atEnd bool) int {
	if atEnd {
		at := len(s.text)
		for range lines {
			at = strings.LastIndexByte(s.text[:max(at-1, 0)], '\n') + 1
		}
		from = max(from, at)
	}
	want := make([]string, len(lines))
	for tolerance, reduce := range tolerances {
		last, until := s.last[tolerance], len(s.text)-1
		for i, line := range lines {
			want[i] = reduce(line)
			s.work += len(line) + 16
			if last != nil {
				until = min(until, last[want[i]])
			}
		}
		for at := from; at <= until && s.work <= maxWork; _, at = s.line(at) {
			if s.matching(want, at, reduce) == len(want) {
				s.loose = s.loose || tolerance > 0
				return at
			}
		}
		if last == nil && len(s.chunks) > 1 {
			s.last[tolerance] = s.lastPlaces(reduce)
		}
	}
	return -1
}

// lastPlaces returns where each line that the chunks name last occurs, or -1. With that, a patch that is wrong in the
// same way throughout does not search the whole file for each of its changes.
func (s *source) lastPlaces(reduce func(string) string) map[string]int {
	last := map[string]int{}
	for _, c := range s.chunks {
		for _, line := range append(c.old(), c.anchors...) {
			last[reduce(line)] = -1
		}
	}
	at := 0
	for line := range strings.Lines(s.text) {
		key := reduce(strings.TrimSuffix(line[:len(line)-1], "\r"))
		if _, named := last[key]; named {
			last[key] = at
		}
		at += len(line)
	}
	return last
}

// matching counts the lines of want that the file has from a place on.
func (s *source) matching(want []string, at int, reduce func(string) string) int {
	n := 0
	for ; n < len(want) && at < len(s.text); n++ {
		var line string
		if line, at = s.line(at); reduce(line) != want[n] {
			break
		}
	}
	return n
}

// explain names the first line that differs at the place where most agree.
func (s *source) explain(old []string, from int, atEnd bool) error {
	if atEnd && s.find(old, from, false) >= 0 {
		return fmt.Errorf("its lines are not the last of the file; leave out %q", endOfFile)
	}
	if s.find(old, 0, false) >= 0 {
		return errors.New("its lines come before its @@ line or an earlier change; keep changes in the file's order, and let none overlap")
	}
	loosest := tolerances[len(tolerances)-1]
	want := make([]string, len(old))
	for i, line := range old {
		want[i] = loosest(line)
	}
	most, best := 0, 0
	for at := from; at < len(s.text) && s.work <= maxWork; _, at = s.line(at) {
		if n := s.matching(want, at, loosest); n > most {
			most, best = n, at
		}
	}
	for range most {
		_, best = s.line(best)
	}
	if most == 0 || most == len(old) || best == len(s.text) {
		return fmt.Errorf("the line %.200q was not found; read the file, and copy whole lines from it", old[min(most, len(old)-1)])
	}
	line, _ := s.line(best)
	return fmt.Errorf("the patch has %.200q where line %d of the file is %.200q; read the file, and copy whole lines from it",
		old[most], strings.Count(s.text[:best], "\n")+1, line)
}
