package schemas

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"devgate/internal/text/spelling"
)

// checking holds the keywords that check something, each with the first draft that has it.
var checking = map[string]int{
	"$ref": 4, "type": 4, "enum": 4, "format": 4, "not": 4, "allOf": 4, "anyOf": 4, "oneOf": 4,
	"required": 4, "properties": 4, "patternProperties": 4, "additionalProperties": 4, "dependencies": 4, "minProperties": 4, "maxProperties": 4,
	"items": 4, "additionalItems": 4, "minItems": 4, "maxItems": 4, "uniqueItems": 4, "pattern": 4, "minLength": 4, "maxLength": 4,
	"minimum": 4, "maximum": 4, "exclusiveMinimum": 4, "exclusiveMaximum": 4, "multipleOf": 4,
	"const": 6, "contains": 6, "propertyNames": 6, "if": 7, "then": 7, "else": 7,
	"$recursiveRef": 2019, "dependentRequired": 2019, "dependentSchemas": 2019, "minContains": 2019, "maxContains": 2019,
	"unevaluatedItems": 2019, "unevaluatedProperties": 2019, "$dynamicRef": 2020, "prefixItems": 2020,
}

// notes are the keywords that check nothing, with some that OpenAPI and editors add.
var notes = strings.Fields(`$schema $id id $anchor $dynamicAnchor $recursiveAnchor $vocabulary $comment $defs definitions title
	description default examples deprecated readOnly writeOnly contentEncoding contentMediaType contentSchema
	example nullable discriminator externalDocs xml markdownDescription`)

// checkKeywords refuses slips that would let wrong answers pass, as JSON Schema ignores every key that it does not know.
func checkKeywords(pointer string, part map[string]any, used map[string]*jsonschema.Schema) error {
	place := fmt.Sprintf("the schema at %.200q", pointer)
	if pointer == "" {
		place = "the schema"
	}
	checks, unknown := false, ""
	for _, key := range slices.Sorted(maps.Keys(part)) {
		switch since, known := checking[key]; {
		case since > used[pointer].DraftVersion:
			return fmt.Errorf("%s has %s, which the draft that $schema names would ignore; remove $schema, or name a newer draft", place, key)
		case known:
			checks = true
		case slices.Contains(notes, key), strings.HasPrefix(key, "x-"), used[pointer+"/"+escaper.Replace(key)] != nil:
		case meant(key) != "":
			return fmt.Errorf("%s has the unknown keyword %.80q, which would check nothing; did you mean %q?", place, key, meant(key))
		case holdsSchema(part[key]):
			return fmt.Errorf(`%s has a schema under %.80q, which is no keyword, so it would check nothing; `+
				`put fields under "properties", and parts to refer to under "$defs"`, place, key)
		default:
			unknown = cmp.Or(unknown, key)
		}
	}
	switch {
	case checks:
	case unknown != "":
		return fmt.Errorf(`%s checks nothing, since %.80q is no keyword; write one such as {"type": "object", "properties": {…}, "required": […]}`, place, unknown)
	case pointer == "" && (part["$defs"] != nil || part["definitions"] != nil):
		return fmt.Errorf(`%s checks nothing, since it only defines parts; add a "$ref" to one of them`, place)
	}
	return nil
}

var checkingNames = slices.Sorted(maps.Keys(checking))

// meant returns the keyword that key is a slip for, if any.
func meant(key string) string {
	const longest, shortestWithTypo = 32, 4
	if len(key) > longest {
		return ""
	}
	key = strings.ToLower(strings.NewReplacer("_", "", "-", "", " ", "").Replace(key))
	for _, name := range checkingNames {
		lower := strings.ToLower(name)
		if key == lower || len(name) >= shortestWithTypo && spelling.OneSlipApart(key, lower) {
			return name
		}
	}
	return ""
}

func holdsSchema(value any) bool {
	fields, _ := value.(map[string]any)
	return fields["type"] != nil || fields["properties"] != nil || fields["$ref"] != nil
}
