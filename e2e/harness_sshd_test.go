package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

// sshdScript runs Debian's sshd with its stock config, but for limits that parallel tests would reach. The user's home is
// where a box has it. Its arguments are the user, the address, the host key and the user's public key.
const sshdScript = `set -e
mkdir -p /run/sshd /workspace
if [ "$1" = root ]; then
	sed -i '/^root:/s,:/root:,:/workspace:,' /etc/passwd
else
	useradd --home-dir /workspace --shell /bin/bash "$1"
	chown "$1:" /workspace
fi
(umask 077; printf %s "$3" >/etc/ssh/test_host_key)
printf %s "$4" >/etc/ssh/test_authorized_keys
exec /usr/sbin/sshd -D -e -h /etc/ssh/test_host_key -o ListenAddress="$2" \
	-o AuthorizedKeysFile=/etc/ssh/test_authorized_keys -o MaxSessions=1000 -o MaxStartups=1000`

// startSSHD starts the reference, OpenSSH's own server in a container, and returns a client that logs in as user. The
// container is in the engine's network, which scripts/engine makes that of the tests too.
func startSSHD(t testing.TB, user string) *client {
	t.Helper()
	to, hostKey := sshdEndpoint(t, user)
	// With --init, orphans are reaped as on a whole machine. The home is a volume, as a box's is.
	run := []string{"run", "--detach", "--init", "--network", "host", "--volume", "/workspace", testrig.SSHDImage}
	id := strings.TrimSpace(docker(t, append(run, sshdCommand(t, to, hostKey)...)...).ok())
	t.Cleanup(func() { docker(t, "rm", "--force", "--volumes", id).ok() })
	testrig.Eventually(t, "sshd to serve", func() bool {
		if greets(to.port) {
			return true
		}
		if docker(t, "inspect", "--format", "{{.State.Running}}", id).ok() != "true\n" {
			t.Fatalf("sshd ended at start: %v", docker(t, "logs", id))
		}
		return false
	})
	return newClient(t, to)
}

// sshdEndpoint chooses a port and makes the keys for a reference.
func sshdEndpoint(t testing.TB, user string) (to endpoint, hostKey string) {
	t.Helper()
	testrig.Need(t, "ssh", "sftp", "scp")
	dir := testrig.TempDir(t)
	to = endpoint{
		port: freePort(), login: user, keyFile: filepath.Join(dir, "key"),
		knownHosts: filepath.Join(dir, "known_hosts"), alias: "sshd",
	}
	hostKey = filepath.Join(dir, "host_key")
	writeKey(t, to.keyFile)
	writeKey(t, hostKey)
	writeFile(t, to.knownHosts, to.alias+" "+readFile(t, hostKey+".pub"))
	return to, hostKey
}

func sshdCommand(t testing.TB, to endpoint, hostKey string) []string {
	return []string{"/bin/sh", "-c", sshdScript, "sh", to.login, loopback(to.port), readFile(t, hostKey), readFile(t, to.keyFile+".pub")}
}

// docker runs Docker's client against the tests' engine.
func docker(t testing.TB, args ...string) result {
	t.Helper()
	engine := testrig.DockerHost(t)
	testrig.Need(t, "docker")
	return finish(t, command(t, "docker", append([]string{"--host", engine}, args...)...))
}
