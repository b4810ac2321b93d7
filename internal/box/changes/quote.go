package changes

import (
	"fmt"
	"strings"
)

// quote writes a path as git does.
func quote(name string) string {
	const plain, escaped = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var out strings.Builder
	for _, c := range []byte(name) {
		switch i := strings.IndexByte(plain, c); {
		case i >= 0:
			out.Write([]byte{'\\', escaped[i]})
		case c < ' ' || c > '~':
			fmt.Fprintf(&out, `\%03o`, c)
		default:
			out.WriteByte(c)
		}
	}
	if out.Len() == len(name) {
		return name
	}
	return `"` + out.String() + `"`
}
