package view

import (
	"strings"
	"testing"
)

func TestAResultIsDrawnInTheFormThatTheClientAskedFor(t *testing.T) {
	result := &Result{
		JSON: []string{"<a>"}, Text: Table([][]string{{"NAME", "SIZE"}, {"a\x1b", "1"}}),
		Remarks: []string{"remark"}, Notes: []string{"note"}, Done: "done",
	}
	const table = "NAME  SIZE\na\ufffd    1\n"
	for name, c := range map[string]struct {
		out            Output
		result         *Result
		stdout, stderr string
	}{
		"text":          {Output{}, result, table, "devgate: remark\ndevgate: note\n"},
		"on a terminal": {Output{Terminal: &Terminal{}}, result, table, "devgate: remark\ndevgate: note\ndevgate: done\n"},
		"JSON":          {Output{JSON: true, Terminal: &Terminal{}}, result, "[\"<a>\"]\n", "devgate: note\n"},
		"no JSON":       {Output{JSON: true}, &Result{Text: "text"}, "", ""},
		"no result":     {Output{}, nil, "", ""},
	} {
		var stdout, stderr strings.Builder
		c.out.Stdout, c.out.Stderr = &stdout, &stderr
		if err := c.out.Draw(c.result); err != nil || stdout.String() != c.stdout || stderr.String() != c.stderr {
			t.Errorf("%s: got %q, %q and %v", name, &stdout, &stderr, err)
		}
	}
}
