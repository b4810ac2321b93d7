package devbox

import "devgate/devbox/internal/granted"

// HostFolders returns the gateway's folders as today's grants give them, without its private files.
func (m *Manager) HostFolders() granted.Folders { return m.folders() }
