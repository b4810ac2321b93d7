package docker

import (
	"errors"
	"strings"

	"devgate/internal/config"
)

// isGVisor goes by the runtime's name, so that Check need not ask the engine.
func (b *Backend) isGVisor() bool {
	return strings.Contains(b.config.Settings.Runtime, "runsc") || strings.Contains(b.config.Settings.Runtime, "gvisor")
}

func (b *Backend) checkGVisor(template config.Template) error {
	switch {
	case !b.isGVisor():
	case template.Resources.PIDs != 0:
		return errors.New("under gVisor, resources.pids would count the sandbox's own threads and end the whole box; remove it, and set resources.memory")
	case len(template.Users) > 0, template.User != "" && template.User != "root":
		// It does not tell the guest who is at the other end of a socket, and shows the guest's token to all.
		return errors.New("gVisor cannot keep a box's users from becoming its root; remove user and users, or use another runtime")
	}
	return nil
}
