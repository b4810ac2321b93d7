package hostbox

import (
	"os"
	"path/filepath"

	"devgate/internal/link/boxnet"
)

// proxyFiles returns, by path, the files that a box behind the proxy has in place of the host's.
func proxyFiles(box Box) map[string]string {
	files := map[string]string{}
	if box.Authority == "" {
		return files
	}
	files[boxnet.AuthorityFile], files["/etc/ssh/ssh_config"] = box.Authority, boxnet.SSHConfig(guestInBox)
	for _, path := range boxnet.Bundles() {
		content, err := os.ReadFile(path)
		if err != nil {
			continue
		}
		// A link in a shared folder is still a link in the box, where nothing can be mounted on it.
		if target, err := filepath.EvalSymlinks(path); err == nil && filepath.Base(filepath.Dir(path)) == "certs" {
			path = target
		}
		files[path] = string(content) + "\n" + box.Authority
	}
	return files
}
