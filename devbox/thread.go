package devbox

import (
	"fmt"
	"regexp"

	"devgate/internal/store"
)

// DefaultThread is the thread of those who name none.
const DefaultThread = "default"

// Ref names a box: each owner has one for each thread.
type Ref struct{ Owner, Thread string }

func refOf(record store.Box) Ref { return Ref{record.Owner, record.Thread} }

var threadName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// CheckThread returns an error that states the rule, unless name is a thread name.
func CheckThread(name string) error {
	const longest = 128
	if len(name) <= longest && name != "agent" && threadName.MatchString(name) {
		return nil
	}
	return fmt.Errorf(`%.140q is not a thread name; a thread name is 1 to %d letters, digits, ".", "_" or "-", `+
		`starts with a letter or digit, and is not "agent"`, name, longest)
}
