package config

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

var jsonEscape = regexp.MustCompile(`\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\.|[\x{7f}-\x{9f}\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]`)

// jsonAsYAML rewrites what JSON allows and the YAML parser does not, or reads otherwise. Lines keep their numbers.
func jsonAsYAML(source string) string {
	if !json.Valid([]byte(source)) {
		return source
	}
	var out strings.Builder
	for {
		between, rest, found := strings.Cut(source, `"`)
		out.WriteString(strings.ReplaceAll(between, "\t", " "))
		if !found {
			return out.String()
		}
		end := 0
		for ; rest[end] != '"'; end++ {
			if rest[end] == '\\' {
				end++
			}
		}
		// Without this mark, a key has at most 1024 characters, and its colon is on the same line.
		if source = rest[end+1:]; strings.HasPrefix(strings.TrimSpace(source), ":") {
			out.WriteString("? ")
		}
		out.WriteString(`"` + jsonEscape.ReplaceAllStringFunc(rest[:end], escapeForYAML) + `"`)
	}
}

func escapeForYAML(found string) string {
	var meant string
	if len(found) == 2 && found[0] == '\\' && found[1] != '/' || json.Unmarshal([]byte(`"`+found+`"`), &meant) != nil {
		return found
	}
	return fmt.Sprintf(`\U%08x`, []rune(meant)[0])
}
