package daemon

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// checkWatches looks at the limits that no container can raise, and that all boxes with one user id share. An editor or
// a dev server takes a watch for each folder of a project.
func (d *doctor) checkWatches(dir string) {
	var settings []string
	for _, limit := range []struct {
		name   string
		enough int
	}{{"max_user_watches", 524288}, {"max_user_instances", 1024}} {
		text, _ := os.ReadFile(dir + "/" + limit.name)
		if value, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && value < limit.enough {
			settings = append(settings, fmt.Sprintf("fs.inotify.%s=%d", limit.name, limit.enough))
		}
	}
	if settings != nil {
		d.warn("file watches", "this machine's boxes share few, so editors and dev servers may run out; raise them with "+
			"`printf '%%s\\n' %s | sudo tee /etc/sysctl.d/60-devgate.conf && sudo sysctl --system`", strings.Join(settings, " "))
	}
}
