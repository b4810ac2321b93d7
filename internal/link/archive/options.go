package archive

import (
	"path"
	"slices"
	"strings"
)

// Options says how a folder is packed or unpacked.
type Options struct {
	// User is the box's own.
	User Owner
	// OneUser means that unpacking can give files to no one else.
	OneUser bool
	// Binds are paths below the top that are neither read nor written.
	Binds []string
	// Exclude holds patterns of what is not packed. One with a "/" before its end matches a path from the top,
	// and any other a name at any depth.
	Exclude []string
	// Notify gets a line for each thing that is not kept as it was.
	Notify func(line string)
}

func (o *Options) isBound(name string) bool {
	return slices.ContainsFunc(o.Binds, func(bind string) bool { return bind == Top || name == bind || isBelow(name, bind) })
}

func (o *Options) leadsToBind(name string) bool {
	return slices.ContainsFunc(o.Binds, func(bind string) bool { return isBelow(bind, name) })
}

func isBelow(name, folder string) bool {
	return len(name) > len(folder) && name[len(folder)] == '/' && strings.HasPrefix(name, folder)
}

func (o *Options) isExcluded(name string) bool {
	return slices.ContainsFunc(o.Exclude, func(pattern string) bool {
		pattern, subject := strings.TrimSuffix(pattern, "/"), name
		if !strings.Contains(pattern, "/") {
			subject = path.Base(name)
		}
		matched, _ := path.Match(strings.TrimPrefix(path.Clean(pattern), "/"), subject)
		return matched
	})
}
