package schemas

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxPattern = 4 << 10
	// maxPatternSize bounds the programs of all of a schema's patterns, which repeats multiply.
	maxPatternSize = 200_000
)

var errPatternsTooLarge = errors.New("the patterns are too large in all; use fewer, and maxLength in place of long repeats")

// patterns compiles those of one schema with Go's engine, whose time is linear in the text.
type patterns struct {
	meter *meter
	known map[string]*pattern
	size  int
	// problem is the first, which the library would bury in its own message.
	problem error
}

func (ps *patterns) compile(source string) (jsonschema.Regexp, error) {
	if ps.known[source] == nil && ps.problem == nil {
		compiled, err := ps.build(source)
		if err != nil {
			ps.problem = fmt.Errorf("cannot use the schema's pattern %.80q: %w", source, err)
		}
		ps.known[source] = &pattern{source: source, compiled: compiled, meter: ps.meter}
	}
	return ps.known[source], ps.problem
}

func (ps *patterns) build(source string) (*regexp.Regexp, error) {
	if len(source) > maxPattern {
		return nil, fmt.Errorf("it is longer than the limit of %d bytes; use enum for a list of values", maxPattern)
	}
	source = escape.ReplaceAllStringFunc(source, escapeForGo)
	if ps.size += parseCost(source); ps.size > maxPatternSize {
		return nil, errPatternsTooLarge
	}
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, explainPattern(err)
	}
	if ps.size += programSize(tree); ps.size > maxPatternSize {
		return nil, errPatternsTooLarge
	}
	return regexp.Compile(source)
}

var escape = regexp.MustCompile(`(?i)\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})|\\u([0-9a-f]{4})|\\u\{([0-9a-f]{1,6})\}|\\p\{(?:script|sc|general_category|gc)=|\\.`)

// escapeForGo respells those escapes of JavaScript's that Go has in another form.
func escapeForGo(found string) string {
	match := escape.FindStringSubmatch(found)
	number := func(hex string) rune {
		n, _ := strconv.ParseInt(hex, 16, 32)
		return rune(n)
	}
	switch code := match[3] + match[4]; {
	case match[1] != "":
		return fmt.Sprintf(`\x{%x}`, utf16.DecodeRune(number(match[1]), number(match[2])))
	case code != "":
		return `\x{` + code + `}`
	case len(found) > len(`\p{`) && strings.HasSuffix(found, "="):
		return found[:len(`\p{`)]
	}
	return found
}

var (
	lookaround    = regexp.MustCompile(`^\(\?<?[=!]`)
	backreference = regexp.MustCompile(`^\\[1-9k]`)
)

func explainPattern(err error) error {
	wrong, ok := errors.AsType[*syntax.Error](err)
	switch {
	case !ok:
		return err
	case lookaround.MatchString(wrong.Expr):
		return fmt.Errorf(`lookahead and lookbehind, such as %s, are not supported; write a second pattern under "not" or "allOf"`,
			lookaround.FindString(wrong.Expr))
	case backreference.MatchString(wrong.Expr):
		return fmt.Errorf("backreferences, such as %s, are not supported; write the pattern without them", backreference.FindString(wrong.Expr))
	case wrong.Code == syntax.ErrInvalidRepeatSize:
		return errors.New("a repeat counts from less to more, and over 1000 in all is not supported; use minLength and maxLength")
	}
	return fmt.Errorf("%s: %.80q; write it in RE2's syntax", wrong.Code, wrong.Expr)
}

var ignoresCase = regexp.MustCompile(`\(\?[msU]*i`)

// parseCost charges for what is slow to parse: Unicode's classes, and ranges, whose case is folded letter by letter.
func parseCost(source string) int {
	classes := strings.Count(strings.ToLower(source), `\p`)
	if ignoresCase.MatchString(source) {
		return 2000 * (classes + strings.Count(source, "-"))
	}
	return 100 * classes
}

// programSize is about the number of instructions that tree compiles to, with more for large classes.
func programSize(tree *syntax.Regexp) int {
	size := 1 + len(tree.Rune)
	if tree.Op == syntax.OpCharClass {
		size = 1 + len(tree.Rune)/16
	}
	for _, sub := range tree.Sub {
		size += programSize(sub)
	}
	return size * cmp.Or(max(tree.Min, tree.Max), 1)
}

// pattern is a regular expression that the meter can stop.
type pattern struct {
	source   string
	compiled *regexp.Regexp
	meter    *meter
}

func (p *pattern) String() string { return p.source }

func (p *pattern) MatchString(s string) bool {
	p.meter.spend(0)
	return p.compiled.MatchReader(meteredText{strings.NewReader(s), p.meter})
}

type meteredText struct {
	text  *strings.Reader
	meter *meter
}

func (t meteredText) ReadRune() (rune, int, error) {
	t.meter.spend(0)
	return t.text.ReadRune()
}
