package config

import (
	"encoding/json"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Body is a JSON object that is written as YAML, or empty.
type Body string

// reservedFields make up the conversation, which the gateway must be able to follow.
var reservedFields = []string{"model", "messages", "input", "instructions", "tools", "stream", "n", "previous_response_id"}

func (b *Body) decode(node *yaml.Node, at *place) {
	var fields map[string]any
	if node.Decode(&fields) != nil {
		at.failf(`found %s where "field: value" lines belong`, describe(node))
		return
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if slices.Contains(reservedFields, name) {
			at.failf("devgate sets the field %s itself; remove it", name)
		}
	}
	text, err := json.Marshal(fields)
	if err != nil {
		at.failf("JSON cannot hold this; use only names as keys, and finite numbers")
	}
	*b = Body(text)
}

// Fields returns the object's fields.
func (b Body) Fields() (fields map[string]json.RawMessage) {
	_ = json.Unmarshal([]byte(b), &fields) // an empty one has none
	return fields
}
