package patch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// levels maps each indentation that a chunk gives its old lines to the one that they have in the file.
type levels map[string]string

// indentOf returns the white space that a line starts with. A blank line tells nothing of indentation.
func indentOf(line string) (indent string, blank bool) {
	rest := strings.TrimLeftFunc(line, unicode.IsSpace)
	return line[:len(line)-len(rest)], rest == ""
}

// reindent gives the added lines of a chunk that matched at a place the file's indentation.
func (s *source) reindent(c *chunk, at int) error {
	known, shifted, unclear := levels{}, false, false
	starts := map[byte]bool{}
	for _, old := range c.old() {
		var line string
		line, at = s.line(at)
		if ours, blank := indentOf(old); !blank {
			theirs, _ := indentOf(line)
			earlier, seen := known[ours]
			shifted, unclear = shifted || ours != theirs, unclear || seen && earlier != theirs
			known[ours], starts[line[0]] = theirs, true
		}
	}
	steps := known.ladder()
	c.lines = slices.Clone(c.lines)
	for i, line := range c.lines {
		ours, blank := indentOf(line[1:])
		if line[0] != '+' || blank {
			continue
		}
		if !shifted {
			if ours != "" && !starts[ours[0]] && s.unproven[ours[0]] == "" {
				s.unproven[ours[0]] = line[1:]
			}
			continue
		}
		theirs, ok := known[ours]
		if !ok {
			theirs, ok = steps.convert(ours)
		}
		if !ok || unclear {
			return fmt.Errorf("its lines are indented differently in the file, so it is not clear where %.200q belongs; "+
				"read the file, and give every line the file's indentation", line[1:])
		}
		if s.indented += len(theirs); s.indented > maxIndented {
			return fmt.Errorf("with the file's indentation it adds over %d MiB; split the patch", maxIndented>>20)
		}
		c.lines[i] = "+" + theirs + line[1+len(ours):]
	}
	return nil
}

// checkUnproven refuses spaces among tabs, and tabs among spaces, from a patch that has misquoted the file.
func (s *source) checkUnproven() error {
	if !s.loose {
		return nil
	}
	tabs, spaces := strings.Count(s.text, "\n\t"), strings.Count(s.text, "\n ")
	usual, line := "tabs", s.unproven[' ']
	if spaces > tabs {
		usual, line = "spaces", s.unproven['\t']
	}
	if line == "" || tabs == spaces {
		return nil
	}
	return fmt.Errorf("the file is indented with %s, but the added line %.200q is not; "+
		"give every line the file's indentation, and copy kept, removed and @@ lines exactly", usual, line)
}

// indents is one indentation as the patch writes it, and as the file does.
type indents struct{ ours, theirs string }

// ladder tells the levels that no old line has: they are whole steps from a base. Without a step it tells none.
type ladder struct{ base, step indents }

// ladder returns the one rule that explains all levels, if there is one.
func (known levels) ladder() ladder {
	var rungs []indents
	for _, ours := range slices.SortedFunc(maps.Keys(known), func(a, b string) int { return cmp.Compare(len(a), len(b)) }) {
		rungs = append(rungs, indents{ours, known[ours]})
	}
	// One level could have been moved as well as scaled, unless it is plainly tabs written as spaces, or the reverse.
	if len(rungs) == 1 && (standsFor(rungs[0].ours, rungs[0].theirs) || standsFor(rungs[0].theirs, rungs[0].ours)) {
		rungs = []indents{{}, rungs[0]}
	}
	if len(rungs) < 2 {
		return ladder{}
	}
	l := ladder{base: rungs[0], step: indents{strings.TrimPrefix(rungs[1].ours, rungs[0].ours), strings.TrimPrefix(rungs[1].theirs, rungs[0].theirs)}}
	if tabs := max(strings.Count(l.step.ours, "\t"), strings.Count(l.step.theirs, "\t")); tabs > 1 {
		l.step = indents{l.step.ours[:len(l.step.ours)/tabs], l.step.theirs[:len(l.step.theirs)/tabs]}
	}
	for _, rung := range rungs {
		if theirs, ok := l.convert(rung.ours); !ok || theirs != rung.theirs {
			return ladder{}
		}
	}
	return l
}

// standsFor reports whether spaces are as many levels as tabs. Two spaces for each of several tabs may be fewer levels.
func standsFor(spaces, tabs string) bool {
	return strings.Trim(spaces, " ")+strings.Trim(tabs, "\t") == "" && tabs != "" &&
		(len(tabs) == 1 || len(spaces) == 4*len(tabs) || len(spaces) == 8*len(tabs))
}

func (l ladder) convert(ours string) (theirs string, ok bool) {
	if l.step.ours == "" || l.step.theirs == "" {
		return "", false
	}
	n := max(len(ours)-len(l.base.ours), len(l.base.ours)-len(ours)) / len(l.step.ours)
	if n*len(l.step.theirs) > maxIndented {
		return "", false
	}
	by := indents{strings.Repeat(l.step.ours, n), strings.Repeat(l.step.theirs, n)}
	if ours == l.base.ours+by.ours {
		return l.base.theirs + by.theirs, true
	}
	theirs, ok = strings.CutSuffix(l.base.theirs, by.theirs)
	return theirs, ok && ours+by.ours == l.base.ours
}
