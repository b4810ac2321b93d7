package schemas

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
)

func mustCompile(t *testing.T, source string) *Schema {
	t.Helper()
	s, err := Compile(source)
	if err != nil {
		t.Fatalf("%.200s: %v", source, err)
	}
	return s
}

// list joins n items, each of which may use its number as %[1]d, and the next as %[2]d.
func list(n int, item string) string {
	items := make([]string, n)
	for i := range items {
		items[i], _, _ = strings.Cut(fmt.Sprintf(item+"\x00%[1]d%[2]d", i, i+1), "\x00")
	}
	return strings.Join(items, ",")
}

const integer = `{"type": "integer"}`

var judged = []struct{ schema, right, wrong, fault string }{
	{`{"name": "n", "strict": true, "schema": ` + integer + `}`, `1`, `"x"`, "want integer"},
	{`{"type": "json_schema", "json_schema": {"name": "n", "description": "d", "schema": ` + integer + `}}`, `1`, `"x"`, "want integer"},
	{`{"response_format": {"type": "json_schema", "json_schema": {"schema": ` + integer + `}}}`, `1`, `"x"`, "want integer"},
	{`{"text": {"format": {"type": "json_schema", "name": "n", "schema": ` + integer + `}}}`, `1`, `"x"`, "want integer"},
	{`{"type": "function", "function": {"name": "f", "parameters": ` + integer + `}}`, `1`, `"x"`, "want integer"},
	{`{"name": "n", "schema": {"$ref": "#/$defs/n", "$defs": {"n": ` + integer + `}}}`, `1`, `"x"`, "want integer"},
	{`{"properties": {"schema": ` + integer + `}}`, `{"schema": 1}`, `{"schema": "x"}`, "at '/schema': got string, want integer"},
	{`{"$ref": "#/N", "N": ` + integer + `}`, `1`, `"x"`, "want integer"},
	{`{"type": "integer", "x-order": 1, "nullable": false, "enumNames": []}`, `12345678901234567890`, `1.5`, "want integer"},
	{`{"items": {"enum": ["Orléans"]}}`, "```json\n[\"Orléans\"]\n```", `["Paris"]`, "at '/0': value must be 'Orléans'"},
	{`{"properties": {"a": false, "b": {}}}`, `{"b": 1}`, `{"a": 1}`, "at '/a': false schema"},
	{`{"format": "date"}`, `"2026-01-31"`, `"31 January"`, "is not valid date"},
	{`{"pattern": "^[\\u0041-\\u00ff]+$"}`, `"Aé"`, `"A1"`, `does not match pattern '^[\\u0041`},
	{`{"pattern": "^\\ud83d\\ude00\\u{1F600}\\p{Script=Greek}\\\\u0041$"}`, `"😀😀α\\u0041"`, `"😀😀αA"`, "does not match"},
	{`{"patternProperties": {"^\\pL{1,255}$": false}}`, `{"1": 1}`, `{"é": 1}`, "false schema"},
	{`{"$schema": "http://json-schema.org/draft-07/schema#", "type": "array", "items": {"$ref": "#"}}`, `[[]]`, `[[1]]`, "at '/0/0'"},
	{`{"$ref": "https://json-schema.org/draft/2020-12/schema"}`, integer, `{"type": 1}`, "at '/type'"},
	{`{}`, `1e3`, `[] []`, "not one JSON value"},
	{`true`, `null`, ``, "not one JSON value"},
	{`{"description": "anything"}`, `[]`, `[1e999999999]`, "exponent"},
}

func TestAnswersAreJudged(t *testing.T) {
	for _, c := range judged {
		s := mustCompile(t, c.schema)
		if _, err := s.Judge(t.Context(), c.right); err != nil {
			t.Errorf("%s refuses %s: %v", c.schema, c.right, err)
		}
		if _, err := s.Judge(t.Context(), c.wrong); !strings.Contains(fmt.Sprint(err), c.fault) {
			t.Errorf("%s says of %s: %v; want %s", c.schema, c.wrong, err, c.fault)
		}
	}
}

func TestASchemaThatCannotWorkIsRefusedWithTheCause(t *testing.T) {
	for source, want := range map[string]string{
		`{"name": "string", "age": "integer"}`:                                  `the schema checks nothing, since "age" is no keyword`,
		`{"name": "n", "strict": true}`:                                         `checks nothing`,
		`{"properties": {"a": {"kind": "string"}}}`:                             `the schema at "/properties/a" checks nothing`,
		`{"$defs": {"a": ` + integer + `}}`:                                     `only defines parts`,
		`{"type": "object", "age": ` + integer + `}`:                            `a schema under "age"`,
		`{"type": "object", "schema": ` + integer + `}`:                         `a schema under "schema"`,
		`{"Type": "object"}`:                                                    `did you mean "type"?`,
		`{"type": "object", "requried": ["a"]}`:                                 `did you mean "required"?`, //nolint:misspell // the slip under test
		`{"items": {"type": "string", "max_length": 1}}`:                        `did you mean "maxLength"?`,
		`{"required": ["a"], "required": []}`:                                   `repeats the key "required"`,
		`{"$schema": "http://json-schema.org/draft-04/schema#", "const": 1}`:    `has const, which the draft that $schema names would ignore`,
		`{"type": "json_object"}`:                                               `not a valid JSON Schema`,
		`{"$ref": "file:///etc/passwd"}`:                                        `only to its own parts`,
		`{"pattern": "^(?!x)"}`:                                                 `lookahead and lookbehind, such as (?!, are not supported`,
		`{"patternProperties": {"(?<=x)y": {}}}`:                                `such as (?<=, are not supported`,
		`{"pattern": "(a)\\1"}`:                                                 `backreferences, such as \1, are not supported`,
		`{"pattern": "a{1,5000}"}`:                                              `use minLength and maxLength`,
		`{"pattern": "[a"}`:                                                     `missing closing ]`,
		`{"pattern": "` + strings.Repeat("a", maxPattern+1) + `"}`:              `longer than the limit`,
		`{"allOf": [` + list(500, `{"pattern": "%[1]d.{999}"}`) + `]}`:          `too large in all`,
		`{"pattern": "(?i)` + list(200, `[B-\\uffff]`) + `"}`:                   `too large in all`,
		`{"anyOf": [` + list(50_000, `{}`) + `]}`:                               `limit of 5000 parts`,
		`{"anyOf": [` + list(50_000, `true`) + `]}`:                             `limit of 5000 parts`,
		`{"$id": "` + list(9000, "a") + `", "allOf": [` + list(99, `{}`) + `]}`: `limit of 5000 parts`,
	} {
		if _, err := Compile(source); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.100s\ngot  %.300v\nwant %s", source, err, want)
		}
	}
}

func TestASchemaCannotMakeTheGatewayWorkForEver(t *testing.T) {
	// Each level uses the next twice: 2^60 uses in all.
	levels := func(keyword string) string {
		return list(60, `"%[1]d": {"`+keyword+`": [{"$ref": "#/$defs/%[2]d"}, {"$ref": "#/$defs/%[2]d"}]}`) + `, "60": {"type": "string"}`
	}
	for _, c := range [][2]string{
		{`{"not": {"not": {"$ref": "#/$defs/0"}}, "$defs": {` + levels("allOf") + `}}`, `"a"`},
		{`{"not": {"not": {"$ref": "#/$defs/0"}}, "$defs": {` + levels("anyOf") + `}}`, `1`},
		{`{"$ref": "inner", "$defs": {"outer": {"$dynamicAnchor": "a", "$ref": "#/$defs/0"}, ` + levels("allOf") +
			`, "inner": {"$id": "inner", "$dynamicRef": "#a", "$defs": {"a": {"$dynamicAnchor": "a"}}}}}`, `"a"`},
		{`{"items": {"anyOf": [` + list(500, `{"type": "string"}, false`) + `]}}`, `[` + list(1000, "1") + `]`},
	} {
		// Without the clock of Judge, which a slow machine would reach first.
		s := mustCompile(t, c[0])
		value := decode(t, c[1])
		if err := s.meter.run(t.Context(), 0, func() error { return s.compiled.Validate(value) }); !errors.Is(err, errTooManySteps) {
			t.Errorf("%.100s gives %.100v", c[0], err)
		}
	}
}

func decode(t *testing.T, answer string) (value any) {
	t.Helper()
	if err := json.Unmarshal([]byte(answer), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// endsAfter is a context that is cancelled once it has been asked so many times.
type endsAfter struct {
	context.Context
	cancel func()
	asked  int
}

func (c *endsAfter) Err() error {
	if c.asked--; c.asked == 0 {
		c.cancel()
	}
	return c.Context.Err()
}

func TestJudgingEndsInTheMiddleOfAnAnswer(t *testing.T) {
	for source, answer := range map[string]string{
		`{"pattern": "a{999}b"}`:   `"` + strings.Repeat("a", 2000) + `"`,
		`{"items": {"enum": [0]}}`: `[` + list(2000, "1") + `]`,
	} {
		s, value := mustCompile(t, source), decode(t, answer)
		ctx, cancel := context.WithCancel(t.Context())
		err := s.meter.run(&endsAfter{ctx, cancel, 1000}, 0, func() error { return s.compiled.Validate(value) })
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s gives %.100v", source, err)
		}
		if _, err := s.Judge(ctx, answer); !errors.Is(err, context.Canceled) {
			t.Errorf("%s, once cancelled, gives %.100v", source, err)
		}
	}
}

func FuzzSchemasAreCompiledOrRefused(f *testing.F) {
	for _, c := range judged {
		f.Add(c.schema, c.wrong)
	}
	f.Fuzz(func(t *testing.T, source, answer string) {
		s, err := Compile(source)
		if err != nil {
			return
		}
		if passed, err := s.Judge(t.Context(), answer); err == nil && !json.Valid([]byte(passed)) {
			t.Errorf("%q passes", passed)
		}
	})
}
