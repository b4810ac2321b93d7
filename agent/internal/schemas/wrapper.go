package schemas

import "encoding/json"

// wrapperKeys are where the requests of models' APIs hold a schema, or a further wrapper. None is a keyword, but format,
// whose value in a schema is text.
var wrapperKeys = []string{"schema", "json_schema", "response_format", "text", "format", "input_schema", "parameters", "function"}

// unwrap returns the schema in a wrapper such as {"name": "n", "strict": true, "schema": {…}}, or else source.
func unwrap(source string) string {
	const mostWrappers = 3
	for range mostWrappers {
		inner := wrapped(source)
		if inner == "" {
			break
		}
		source = inner
	}
	return source
}

func wrapped(source string) (inner string) {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(source), &fields) != nil {
		return ""
	}
	for _, key := range wrapperKeys {
		if value := fields[key]; len(value) > 0 && value[0] == '{' {
			inner = string(value)
			delete(fields, key)
			break
		}
	}
	for key, value := range fields {
		switch key {
		case "name", "strict", "description", "title", "$schema":
			if value[0] == '{' { // a property whose "properties" was forgotten
				return ""
			}
		case "type":
			if string(value) != `"json_schema"` && string(value) != `"function"` {
				return ""
			}
		default:
			return ""
		}
	}
	return inner
}
