// Package prose fits text from boxes, models and users into prompts and messages.
package prose

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Valid replaces the bytes that endpoints refuse.
func Valid(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\ufffd"), "\x00", "\ufffd")
}

// Clip shortens s to about most bytes.
func Clip(s string, most int) string {
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most], "") + "…"
}

// Ends returns text, or if that has more than most bytes, its start and its end.
func Ends(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(fmt.Sprintf("%s\n[%d bytes left out]\n%s", text[:most/2], len(text)-most/2*2, text[len(text)-most/2:]), "")
}

// Names lists the keys of entries in order.
func Names[T any](entries map[string]T) string {
	return strings.Join(slices.Sorted(maps.Keys(entries)), ", ")
}

// AsJSON returns text if it is JSON, and else a JSON string that holds it.
func AsJSON(text string) json.RawMessage {
	if json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	quoted, _ := json.Marshal(text) // never fails
	return quoted
}
