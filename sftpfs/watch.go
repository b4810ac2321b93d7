package sftpfs

import "strconv"

// A Watcher is told what a session changes, before the client is. An open file is named by its link in /proc/self/fd.
type Watcher interface {
	// Writing comes with each write to a file, and Wrote after the last. A link stands for its target.
	Writing(name string)
	Wrote(name string)
	// Placed means that a name was made, replaced or removed, with all below it.
	Placed(name string)
	// SetAttributes means that a mode, an owner or a time was set.
	SetAttributes(name string)
}

func (h *handle) name() string { return "/proc/self/fd/" + strconv.Itoa(h.fd) }

func (h *handle) noteWrite() {
	if h.written == "" {
		h.written = h.name()
	}
	h.watcher.Writing(h.written)
}

// noteIf gives names to note, unless the change has failed with err. It returns err.
func noteIf(err error, note func(string), names ...string) error {
	if err == nil {
		for _, name := range names {
			note(name)
		}
	}
	return err
}
