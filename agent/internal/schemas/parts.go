package schemas

import (
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// maxParts bounds compiling, which cannot be cancelled, and takes time by the square of their number.
	maxParts = 5000
	// A part is an object or a boolean. Any other value costs 1, and so do each addressBytes of a part's address, which
	// the library keeps and compares.
	partCost, addressBytes = 8, 32
)

var (
	errTooLarge = fmt.Errorf("the schema is larger than the limit of %d parts; use a simpler one, and $ref for what repeats", maxParts)
	escaper     = strings.NewReplacer("~", "~0", "/", "~1")
)

// listParts returns a document's objects by their JSON pointers, unless too many values could be subschemas.
func listParts(document any) (map[string]map[string]any, error) {
	parts, cost := map[string]map[string]any{}, 0
	var add func(value any, parent, key string, idBytes int)
	add = func(value any, parent, key string, idBytes int) {
		if cost > maxParts*partCost {
			return
		}
		size := len(parent) + len(key) + idBytes
		switch value := value.(type) {
		case bool:
			cost += partCost + size/addressBytes
		case []any:
			cost += 1 + size/addressBytes
			pointer := parent + key
			for i, item := range value {
				add(item, pointer, "/"+strconv.Itoa(i), idBytes)
			}
		case map[string]any:
			cost += partCost + size/addressBytes
			pointer := parent + key
			parts[pointer] = value
			// For each of these the library may copy its list of all parts.
			if value["$ref"] != nil || value["$dynamicRef"] != nil || value["$recursiveRef"] != nil {
				cost += partCost
			}
			if value["$dynamicAnchor"] != nil {
				cost += 100 * partCost
			}
			id, _ := value["$id"].(string)
			oldID, _ := value["id"].(string)
			for name, item := range value {
				add(item, pointer, "/"+escaper.Replace(name), idBytes+len(id)+len(oldID))
			}
		default:
			cost++
		}
	}
	if add(document, "", "", 0); cost > maxParts*partCost {
		return nil, errTooLarge
	}
	return parts, nil
}

// subschemas returns all that judging by root can use: the user's by their pointers, and a metaschema's by their addresses.
func subschemas(compiler *jsonschema.Compiler, root *jsonschema.Schema, parts map[string]map[string]any) map[string]*jsonschema.Schema {
	seen := map[*jsonschema.Schema]bool{}
	collect(reflect.ValueOf(root), seen)
	// No exported field leads to what a $dynamicRef finds.
	for pointer, part := range parts {
		if _, anchored := part["$dynamicAnchor"].(string); anchored {
			if sub, err := compiler.Compile(address + "#" + url.PathEscape(pointer)); err == nil {
				collect(reflect.ValueOf(sub), seen)
			}
		}
	}
	used := map[string]*jsonschema.Schema{}
	for sub := range seen {
		pointer, _ := url.PathUnescape(strings.TrimPrefix(sub.Location, address+"#")) // the library has escaped it
		used[pointer] = sub
	}
	return used
}

func collect(v reflect.Value, seen map[*jsonschema.Schema]bool) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if sub, ok := reflect.TypeAssert[*jsonschema.Schema](v); ok && v.Kind() == reflect.Pointer && sub != nil {
			if seen[sub] {
				return
			}
			seen[sub] = true
		}
		collect(v.Elem(), seen)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				collect(value, seen)
			}
		}
	case reflect.Slice, reflect.Map:
		for _, value := range v.Seq2() {
			collect(value, seen)
		}
	default:
	}
}
