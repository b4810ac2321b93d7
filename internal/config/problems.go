package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const maxProblems = 50

// report gathers what is wrong, so that one start shows all of it.
type report struct {
	problems []problem
}

type problem struct {
	line int
	text string
}

// place is where a value came from: a key of the file, a flag or a variable.
type place struct {
	report *report
	source string // the file, flag or variable
	line   int    // 0 outside the file
	path   string // such as templates.default.image
	keys   map[string]*place
	failed bool
}

// add records that the file has a key below p.
func (p *place) add(key string, line int) *place {
	child := p.below(key, line)
	if p.keys == nil {
		p.keys = map[string]*place{}
	}
	p.keys[key] = child
	return child
}

// key returns the place of a key below p. A key that the file lacks is on p's line.
func (p *place) key(key string) *place {
	if child, ok := p.keys[key]; ok {
		return child
	}
	return p.below(key, p.line)
}

func (p *place) below(key string, line int) *place {
	if key == "" || len(key) > maxQuoted || strings.ContainsFunc(key, isBlank) {
		key = quote(key)
	}
	if p.path != "" {
		key = p.path + "." + key
	}
	return &place{report: p.report, source: p.source, line: line, path: key}
}

// failf reports a problem, unless p has one already: a second would only follow from the first.
func (p *place) failf(format string, args ...any) {
	if p.failed {
		return
	}
	p.failed = true
	where := p.source
	if p.line > 0 {
		where += ":" + strconv.Itoa(p.line)
	}
	if p.path != "" {
		where += ": " + p.path
	}
	p.report.problems = append(p.report.problems, problem{p.line, where + ": " + fmt.Sprintf(format, args...)})
}

// fail reports err, if there is one.
func (p *place) fail(err error) {
	if err != nil {
		p.failf("%v", err)
	}
}

// err gives the problems in the order of the file, one a line.
func (r *report) err() error {
	slices.SortFunc(r.problems, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.text, b.text))
	})
	var errs []error
	for i, p := range r.problems {
		if i == maxProblems {
			errs = append(errs, fmt.Errorf("and %d more", len(r.problems)-i))
			break
		}
		errs = append(errs, errors.New(p.text))
	}
	return errors.Join(errs...)
}

const maxQuoted = 80

// quote shows a user's text in a message: short, and with nothing that a terminal would act on.
func quote(text string) string {
	if len(text) > maxQuoted {
		text = strings.ToValidUTF8(text[:maxQuoted], "") + "…"
	}
	return strconv.Quote(text)
}

func isBlank(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }

// suggest offers the choice that word is a likely slip for, or else lists them all.
func suggest(word, plural string, choices []string) string {
	if len(word) <= maxQuoted {
		word = strings.ToLower(word)
		best, least := "", len(word)/3+1
		for _, choice := range choices {
			edits := distance(word, strings.ToLower(choice))
			if len(word) >= 3 && strings.HasPrefix(choice, word) {
				edits = min(edits, 1)
			}
			if edits < least {
				best, least = choice, edits
			}
		}
		if best != "" {
			return "did you mean " + quote(best) + "?"
		}
	}
	return "the " + plural + " are: " + strings.Join(choices, ", ")
}

// distance counts the letters to add, drop, change or swap to turn a into b.
func distance(a, b string) int {
	rows := make([][]int, len(a)+1)
	for i := range rows {
		rows[i] = make([]int, len(b)+1)
		for j := range rows[i] {
			switch {
			case i == 0 || j == 0:
				rows[i][j] = i + j
			case a[i-1] == b[j-1]:
				rows[i][j] = rows[i-1][j-1]
			default:
				rows[i][j] = 1 + min(rows[i-1][j], rows[i][j-1], rows[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					rows[i][j] = min(rows[i][j], rows[i-2][j-2]+1)
				}
			}
		}
	}
	return rows[len(a)][len(b)]
}
