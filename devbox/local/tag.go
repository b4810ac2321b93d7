package local

import "context"

// Engine implements devbox.Backend.
func (b *Backend) Engine(context.Context) (string, error) { return b.host.Identify() }

// Tag implements devbox.Backend.
func (b *Backend) Tag(_ context.Context, workspace, text string) error {
	return b.host.Tag(workspace, text)
}

// Tags implements devbox.Backend.
func (b *Backend) Tags(context.Context) (map[string]string, error) { return b.host.Tags() }
