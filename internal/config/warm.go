package config

// maxWarm bounds a template's pool, each box of which runs.
const maxWarm = 100

func (t *Template) checkWarm(at *place) {
	if t.Warm != nil && *t.Warm > maxWarm {
		at.failf("%d is more than the limit of %d boxes kept ready; write a smaller number", *t.Warm, maxWarm)
	}
}

// PoolSize returns how many boxes of the template are kept ready. One with a bind has none: whether it is mounted,
// and how, depends on the grants of an owner whom a warm box does not have yet.
func (t Template) PoolSize() int {
	if t.Warm == nil || t.HasBinds() {
		return 0
	}
	return *t.Warm
}

// HasBinds tells whether the workspace mounts a folder of the gateway's.
func (t Template) HasBinds() bool {
	for _, entry := range t.Workspace {
		if entry.Bind != "" {
			return true
		}
	}
	return false
}
