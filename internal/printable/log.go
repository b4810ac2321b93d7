package printable

import (
	"fmt"
	"regexp"
	"strings"
)

// unseen is what .NET's comparison of strings, and so GitHub's runner, may pass over.
const unseen = `[\p{Cf}\p{M}]*`

// GitHub's runner obeys a line that starts with "::" after any white space, or that has "##[" anywhere. Azure's and
// TeamCity's have their name before the bracket.
var (
	colonCommand = regexp.MustCompile(`(?m)^([\t\p{Z}\p{Cf}\p{M}]*)(:` + unseen + `:)`)
	hashCommand  = regexp.MustCompile(`(#` + unseen + `#` + unseen + `(?:vso|teamcity)?)\[`)
)

// Log is Text for what may end in a CI log: a backslash breaks whatever the runner would take for a command.
// Markdown shows the result as it did the original.
func Log(s string) string {
	return hashCommand.ReplaceAllString(colonCommand.ReplaceAllString(Text(s), `$1\$2`), `$1\[`)
}

// JSON is Log for valid JSON, whose value it keeps.
func JSON(s string) string {
	var escaped strings.Builder
	for _, r := range hashCommand.ReplaceAllString(s, `$1\u005b`) {
		switch {
		case r == '\r': // only ever white space
		case r > '~' && visible(r) != r:
			fmt.Fprintf(&escaped, `\u%04x`, r)
		default:
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
