package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// This file makes config.schema.json from the types, as the decoder reads them. The schema takes every file that Load
// takes, so it too lets any value be null, a number be in quotes, and text be what YAML would call a number.

type object = map[string]any

func makeSchema() object {
	defs := object{}
	root := sectionSchema(reflect.TypeFor[Config](), defs)
	root["$schema"], root["title"], root["definitions"] = "http://json-schema.org/draft-07/schema#", "devgate's config", defs
	root["description"] = "Made by `make schema`. docs/reference/config.md describes the keys."
	return root
}

func valueSchema(of reflect.Type, tag reflect.StructTag, defs object) object {
	ref := func(name string, schema object) object {
		defs[name] = schema
		return object{"$ref": "#/definitions/" + name}
	}
	if special, ok := specialSchemas()[of]; ok {
		return ref(of.Name(), special)
	}
	_, parsesItself := reflect.New(of).Interface().(setter)
	switch kind, zero := of.Kind(), reflect.Zero(of); {
	case kind == reflect.String && tag.Get("oneof") != "":
		return choice(strings.Fields(tag.Get("oneof")))
	case !parsesItself && kind == reflect.Slice:
		return object{"type": nullable("array"), "items": valueSchema(of.Elem(), tag, defs)}
	case parsesItself, kind == reflect.String:
		return ref("Text", object{"type": nullable("string", "number", "boolean")})
	case kind == reflect.Pointer:
		return valueSchema(of.Elem(), tag, defs)
	case kind == reflect.Struct:
		return ref(of.Name(), sectionSchema(of, defs))
	case kind == reflect.Map:
		return object{"type": nullable("object"), "additionalProperties": valueSchema(of.Elem(), tag, defs)}
	case kind == reflect.Bool:
		return ref("Switch", object{"type": nullable("boolean", "string"), "pattern": "^(" + anyCase("true|false|yes|no|on|off") + ")$"})
	case zero.CanInt():
		return ref("Count", object{"type": nullable("integer", "string"), "minimum": 0, "pattern": wholeNumber.String()})
	case zero.CanFloat():
		return ref("Number", object{"type": nullable("number", "string"), "minimum": 0, "pattern": realNumber.String()})
	}
	panic("the schema has no form for " + of.String())
}

func sectionSchema(section reflect.Type, defs object) object {
	properties := object{}
	for i, key := range keysOf(section) {
		if key == "" {
			continue
		}
		field := section.Field(i)
		value := valueSchema(field.Type, field.Tag, defs)
		if field.Tag.Get("is") == "positive" {
			value = object{"allOf": []any{value}, "not": object{"enum": []any{0, "0"}}}
		}
		properties[key] = value
	}
	schema := object{"type": nullable("object"), "properties": properties, "additionalProperties": false}
	maps.Copy(schema, sectionRules(section))
	return schema
}

// sectionRules holds those rules of the check methods that an editor can usefully apply.
func sectionRules(section reflect.Type) object {
	requires := func(keys ...string) object { return object{"type": "object", "required": keys} }
	anyOf := func(keys ...string) object {
		var each []any
		for _, key := range keys {
			each = append(each, requires(key))
		}
		return object{"anyOf": each}
	}
	switch section {
	case reflect.TypeFor[Config]():
		names := object{"propertyNames": object{"pattern": entryName.String()}}
		return object{"allOf": []any{object{"properties": object{"backends": names, "templates": names, "models": names, "agents": names}}}}
	case reflect.TypeFor[Backend]():
		var rules []any
		for _, kind := range slices.Sorted(maps.Keys(backendKeys)) {
			rules = append(rules, object{
				"if":   object{"required": []string{"type"}, "properties": object{"type": object{"const": kind}}},
				"then": object{"propertyNames": object{"enum": backendKeys[kind]}},
			})
		}
		return object{"allOf": rules}
	case reflect.TypeFor[Entry]():
		return anyOf("content", "dir", "local", "git", "bind")
	case reflect.TypeFor[MCPServer]():
		return anyOf("command", "url")
	case reflect.TypeFor[Service]():
		return anyOf("command", "image")
	case reflect.TypeFor[Grant]():
		return requires("path")
	case reflect.TypeFor[Hook]():
		return requires("program")
	case reflect.TypeFor[User]():
		return requires("name")
	case reflect.TypeFor[Secret]():
		return requires("host", "owners")
	case reflect.TypeFor[S3]():
		return object{"required": []string{"endpoint", "bucket"}}
	}
	return nil
}

// specialSchemas is for the types that parse themselves. One that is not here counts as text.
func specialSchemas() map[reflect.Type]object {
	const number = `(\d+(\.\d+)?|\.\d+) *`
	duration := "(" + number + unitPattern(durationUnits) + " *)+"
	return map[reflect.Type]object{
		reflect.TypeFor[Size](): {
			"description": "A size such as 512MiB or 1.5GiB. A number alone counts bytes.",
			"type":        nullable("string", "integer"), "minimum": 0, "pattern": `^ *(\d+|` + number + unitPattern(sizeUnits) + ") *$",
		},
		reflect.TypeFor[Duration](): {
			"description": "A duration such as 90s, 30m, 7d or 1d12h.",
			"type":        nullable("string", "integer"), "minimum": 0, "maximum": 0, "pattern": "^ *(0 *|" + duration + ")$",
		},
		reflect.TypeFor[Lifetime](): {
			"description": "A duration such as 30m or 90d, or never.",
			"type":        nullable("string"), "pattern": "^ *(" + anyCase(never) + " *|" + duration + ")$",
		},
		reflect.TypeFor[Tools](): {"anyOf": []any{
			object{"enum": []any{"all", nil}},
			object{"type": "array", "items": object{"enum": append(slices.Clone(toolNames), "task")}},
		}},
		reflect.TypeFor[Body](): {"type": nullable("object"), "propertyNames": object{"not": object{"enum": reservedFields}}},
	}
}

func nullable(types ...string) []string { return append(types, "null") }

func choice(words []string) object {
	var values []any
	for _, word := range words {
		values = append(values, word)
	}
	return object{"enum": append(values, "", nil)}
}

func unitPattern(units []unit) string {
	var names []string
	for _, u := range units {
		names = append(names, strings.Fields(strings.ToLower(u.names))...)
	}
	slices.Sort(names)
	return "(" + anyCase(strings.Join(slices.Compact(names), "|")) + ")"
}

// anyCase stands in for the flag i, which a schema's patterns lack.
func anyCase(pattern string) string {
	var both strings.Builder
	for _, r := range pattern {
		if r >= 'a' && r <= 'z' {
			both.WriteString("[" + string(r) + string(unicode.ToUpper(r)) + "]")
		} else {
			both.WriteRune(r)
		}
	}
	return both.String()
}
