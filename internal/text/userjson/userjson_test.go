package userjson

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

var mistakes = map[string]string{
	"{\n  \"é\": “a”}":        "line 2, column 8: “ is a curly quote",
	"{\"a\":\u00a01}":         "line 1, column 6: U+00A0 is a no-break",
	`{'a': 1}`:                "column 2: JSON has no single quotes",
	"{\"a\": 1, // b\n}":      "column 10: JSON has no comments",
	"[1,\n]":                  "line 2, column 1: JSON allows no comma before ]",
	"```json\n{}\n```":        "code fence",
	`{"a": "^\d"}`:            "column 10: a backslash must be doubled",
	"{\"a\": \"b\nc\"}":       `column 9: a string cannot hold '\n'`,
	"{\"a\": é}":              "'é' cannot stand here",
	"[\x1b]":                  `'\x1b' cannot stand here`,
	`{} {}`:                   "column 4: '{' cannot stand here (after top-level value)",
	`{"a": [`:                 "unexpected end",
	`[tru`:                    "unexpected end",
	" \n":                     "it is empty",
	"[{\"a\": 1,\n\"a\": 2}]": `line 2 repeats the key "a"`,
	`[1e1000]`:                "exponent",
	strings.Repeat("1", 1001): "1000 digits",

	strings.Repeat("[", 201) + strings.Repeat("]", 201): "nested more than 200",
}

func TestEachMistakeIsNamedWithItsPlace(t *testing.T) {
	for given, want := range mistakes {
		if _, err := Check(given); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.40q gives %v; want %s", given, err, want)
		}
	}
	if depth, err := Check(`{"a": {"a": ["“1e9999”", "a", "a"]}, "b": {"a": 1e999}}`); depth != 3 || err != nil {
		t.Errorf("good JSON gives %d, %v", depth, err)
	}
}

func FuzzOnlyJSONPasses(f *testing.F) {
	for given := range mistakes {
		f.Add(given)
	}
	f.Fuzz(func(t *testing.T, given string) {
		if _, err := Check(given); err == nil && !json.Valid([]byte(given)) {
			t.Errorf("%q passes", given)
		}
	})
}
