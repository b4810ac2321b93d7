package tool

import (
	"strings"
	"testing"

	"devgate/agent/model"
)

type sampleArguments struct {
	Path  string  `json:"path" help:"A file."`
	Limit integer `json:"limit,omitempty" help:"A count."`
	All   boolean `json:"all,omitempty" help:"A switch."`
}

func TestArgumentsFollowTheirSchema(t *testing.T) {
	var got sampleArguments
	sample := New("sample", "", func(_ string, a sampleArguments) (Action, error) {
		got = a
		return Action{}, nil
	})
	const schema = `{"properties":{"all":{"type":"boolean","description":"A switch."},"limit":{"type":"integer","description":"A count."},` +
		`"path":{"type":"string","description":"A file."}},"required":["path"],"type":"object"}`
	if string(sample.Parameters) != schema {
		t.Errorf("the schema is %s", sample.Parameters)
	}
	for text, want := range map[string]sampleArguments{
		`{"path": "", "limit": null, "all": null, "other": 1}`: {},
		`{"path": "f", "limit": 3.0, "all": true}`:             {"f", 3, true},
		`{"path": "f", "limit": "3", "all": "true"}`:           {"f", 3, true},
		`{"path": "f", "limit": 1e99}`:                         {"f", 1 << 40, false},
	} {
		if _, err := sample.Prepare(model.ToolCall{Arguments: text}); err != nil || got != want {
			t.Errorf("%s gives %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		``:                              `"path" is missing`,
		`{"path": null}`:                `"path" is missing`,
		`["f"]`:                         "a JSON object",
		`{"path": "f", "limit": 1.5}`:   `"limit" must be of type integer`,
		`{"path": "f", "limit": "NaN"}`: `"limit" must be of type integer`,
		`{"path": "f", "all": "maybe"}`: `"all" must be of type boolean`,
	} {
		if _, err := sample.Prepare(model.ToolCall{Arguments: text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v; want %q", text, err, want)
		}
	}
}
