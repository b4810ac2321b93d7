package hostbox

import (
	"os"
	"os/exec"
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
	files["/etc/resolv.conf"] = boxnet.ResolvConf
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

// serveCommand returns the guest's command for a box, and the arguments that give it the capabilities for that.
func serveCommand(box Box) (command string, capabilities []string) {
	if box.Authority == "" {
		return "serve", nil
	}
	capabilities = []string{"--cap-add", "CAP_NET_ADMIN", "--cap-add", "CAP_SETPCAP"}
	if os.Getuid() == 0 {
		return "redirect", capabilities
	}
	// A setuid bubblewrap gives capabilities only to root.
	path, _ := exec.LookPath("bwrap")
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeSetuid != 0 {
		return "serve", nil
	}
	return "redirect", append(capabilities, "--cap-add", "CAP_SYS_ADMIN")
}
