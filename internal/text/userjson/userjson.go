// Package userjson finds what is wrong with JSON that a person or a model wrote, and says so in their terms.
package userjson

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"devgate/internal/text"
)

const (
	maxDepth  = 200
	maxDigits = 1000
)

// hugeExponent matches what exact arithmetic would spend long on.
var hugeExponent = regexp.MustCompile(`[eE][+-]?0*[1-9]\d{3}`)

// Check returns how deep s is nested, if it is one JSON value that is cheap to work with and repeats no key.
func Check(s string) (depth int, err error) {
	if strings.TrimSpace(s) == "" {
		return 0, errors.New("it is empty")
	}
	if wrong, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(s), new(json.RawMessage))); ok {
		if errors.Is(json.NewDecoder(strings.NewReader(s)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF) {
			return 0, errors.New("it has an unexpected end; check that it is whole, and that its quotes and brackets are closed")
		}
		return 0, explain(s, wrong)
	}
	tokens := json.NewDecoder(strings.NewReader(s))
	tokens.UseNumber()
	return walk(s, tokens, 0)
}

// walk reads one value of valid JSON, and returns the depth that it reaches.
func walk(s string, tokens *json.Decoder, depth int) (int, error) {
	token, err := tokens.Token()
	if n, ok := token.(json.Number); ok && (len(n) > maxDigits || hugeExponent.MatchString(string(n))) {
		return 0, fmt.Errorf("it has a number with over %d digits, or an exponent over 999", maxDigits)
	}
	if _, opens := token.(json.Delim); !opens {
		return depth, err
	}
	if depth++; depth > maxDepth {
		return 0, fmt.Errorf("it is nested more than %d deep", maxDepth)
	}
	deepest, seen := depth, map[json.Token]bool{}
	for tokens.More() {
		if token == json.Delim('{') {
			key, err := tokens.Token()
			if err != nil {
				return 0, err
			}
			if seen[key] {
				line := strings.Count(s[:tokens.InputOffset()], "\n") + 1
				return 0, fmt.Errorf("line %d repeats the key %.80q; keep one of the two", line, key)
			}
			seen[key] = true
		}
		reached, err := walk(s, tokens, depth)
		if err != nil {
			return 0, err
		}
		deepest = max(deepest, reached)
	}
	_, err = tokens.Token()
	return deepest, err
}

var badCharacter = regexp.MustCompile(`^invalid character '.+?' `)

// explain names the whole character at fault, where the parser names its first byte.
func explain(s string, wrong *json.SyntaxError) error {
	where := badCharacter.ReplaceAllString(wrong.Error(), "")
	before := s[:max(wrong.Offset-1, 0)]
	r, _ := utf8.DecodeRuneInString(s[len(before):])
	cause := fmt.Sprintf("%q cannot stand here (%s); check the quotes, commas and brackets", r, where)
	switch {
	case strings.ContainsRune(text.CurlyQuotes, r):
		cause = fmt.Sprintf(`%c is a curly quote; write straight ones (")`, r)
	case strings.ContainsRune(text.OddSpaces, r):
		cause = fmt.Sprintf("%U is a no-break or invisible space, as pasted text often has; remove it", r)
	case where == "in string escape code":
		cause = `a backslash must be doubled in JSON; write \\`
	case where == "in string literal":
		cause = fmt.Sprintf("a string cannot hold %q; close the string, or write the character as an escape", r)
	case r == '\'':
		cause = `JSON has no single quotes; write double ones (")`
	case r == '/' || r == '#':
		cause = "JSON has no comments; remove this one"
	case r == '`':
		cause = "this is a Markdown code fence; remove it"
	case (r == '}' || r == ']') && strings.HasSuffix(strings.TrimSpace(before), ","):
		cause = fmt.Sprintf("JSON allows no comma before %c; remove it", r)
	}
	column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:]) + 1
	return fmt.Errorf("line %d, column %d: %s", strings.Count(before, "\n")+1, column, cause)
}
