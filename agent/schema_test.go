package agent

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestSchemaCannotMakeTheGatewayWorkForEver(t *testing.T) {
	for _, keyword := range []string{"allOf", "anyOf"} {
		// Each level uses the next twice: 2^60 uses in all.
		levels := []string{`"60": {"type": "string"}`}
		for i := range 60 {
			levels = append(levels, fmt.Sprintf(`"%d": {%q: [{"$ref": "#/$defs/%d"}, {"$ref": "#/$defs/%[3]d"}]}`, i, keyword, i+1))
		}
		s, err := compileSchema(`{"not": {"not": {"$ref": "#/$defs/0"}}, "$defs": {` + strings.Join(levels, ",") + `}}`)
		must(t, err)
		if _, err := s.judge(map[string]string{"allOf": `"a"`, "anyOf": "1"}[keyword]); !errors.Is(err, errTooManySteps) {
			t.Errorf("%s gives %v", keyword, err)
		}
	}
}

func TestSchemaJudgesAnswers(t *testing.T) {
	s, err := compileSchema(`{"$schema": "http://json-schema.org/draft-07/schema#",
		"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"type": "string", "format": "date"}, {"type": "integer"}]}}`)
	must(t, err)
	for answer, fault := range map[string]string{
		`[["2026-01-31"], 1e3, 12345678901234567890]`: "", "```\n[]\n```": "",
		`["31 January"]`: "date", `[1.5]`: "want integer", `[] []`: "not one JSON value", ``: "not one JSON value",
		`[1e999999999]`: "exponent",
	} {
		if _, err := s.judge(answer); (err == nil) != (fault == "") || err != nil && !strings.Contains(err.Error(), fault) {
			t.Errorf("%s gives %v; want %q", answer, err, fault)
		}
	}
}
