// Package hostcheck says which templates the boxes of package hostbox can serve. It stands apart because hostbox is
// part of the guest, whose every start would pay for the config's parser.
package hostcheck

import (
	"errors"
	"fmt"

	"devgate/internal/config"
)

// Check refuses a template that needs a container.
func Check(template config.Template) error {
	switch {
	case template.Image != "":
		return errors.New("this backend runs its machine's own programs, not an image; remove image, or use the docker backend")
	case template.Resources != config.Resources{}:
		return errors.New("this backend cannot enforce resources; remove them, or use the docker backend")
	case template.User == "root":
		return errors.New("this backend's boxes have one user, who is not root; remove user, or use the docker backend")
	case len(template.Users) > 0:
		return errors.New("this backend's boxes have one user; remove users, or use the docker backend")
	}
	for name, entry := range template.Workspace {
		if entry.Owner != "" && entry.Owner != template.User {
			return fmt.Errorf("this backend's boxes have one user; remove the owner of %.200q, or use the docker backend", name)
		}
	}
	return nil
}

// CheckUnconfined refuses a template that needs bubblewrap. reason says why that is not used.
func CheckUnconfined(template config.Template, reason error) error {
	switch {
	case template.Network.Isolated():
		return fmt.Errorf("a box without isolation cannot be kept off the network, or behind the proxy; use the mode open (%w)", reason)
	case template.User != "":
		return fmt.Errorf("a box without isolation cannot have a user of its own; remove user (%w)", reason)
	}
	for name, entry := range template.Workspace {
		if entry.Bind != "" {
			return fmt.Errorf("a box without isolation cannot mount the bind %.200q; use a copy (local:) in its place (%w)", name, reason)
		}
	}
	return nil
}

// Summary describes a box in bubblewrap.
func Summary(template config.Template) string {
	const sandbox = "a bubblewrap sandbox with the host's programs read-only; "
	if template.Network.Mode == "none" {
		return sandbox + "no network"
	}
	if template.Network.Proxied() {
		return sandbox + "its only way out is the gateway's proxy"
	}
	return sandbox + "it shares the host's network, loopback included"
}
