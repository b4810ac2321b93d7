package devbox

import (
	"context"
	"io"
)

// layOut fills a new box's workspace from its template.
func (m *Manager) layOut(context.Context, *Box, io.Writer) error { return nil }
