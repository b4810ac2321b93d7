package keys

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func TestFirstUsesAtOnceAgreeOnOnePrivateHostKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state", "host_key")
	var lines [8]string
	var starts sync.WaitGroup
	for i := range lines {
		starts.Go(func() {
			if signer, err := HostKey(path); err == nil {
				lines[i] = authorizedLine(signer.PublicKey())
			}
		})
	}
	starts.Wait()
	signer, err := HostKey(path)
	check(t, err)
	for _, line := range lines {
		if line != authorizedLine(signer.PublicKey()) {
			t.Errorf("a start got %q, not the lasting key", line)
		}
	}
	info, err := os.Stat(path)
	check(t, err)
	files, err := os.ReadDir(filepath.Dir(path))
	check(t, err)
	if info.Mode() != 0o600 || len(files) != 2 {
		t.Errorf("mode %v, files %v", info.Mode(), files)
	}
}

func TestADamagedKeyIsNeverReplaced(t *testing.T) {
	for _, content := range []string{"", "-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl"} {
		path := writeFile(t, content)
		_, hostErr := HostKey(path)
		_, clientErr := ClientKey(path)
		after, err := os.ReadFile(path)
		check(t, err)
		if hostErr == nil || clientErr == nil || !strings.Contains(hostErr.Error(), "damaged") || string(after) != content {
			t.Errorf("%q gave %v and %v, and became %q", content, hostErr, clientErr, after)
		}
	}
}

func TestOpenSSHReadsTheClientKeyEvenAfterACarelessCopy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "client_key")
	key, err := ClientKey(path)
	check(t, err)
	check(t, os.Chmod(path, 0o644))
	check(t, os.Remove(path+".pub"))
	_, err = ClientKey(path)
	check(t, err)
	public, err := os.ReadFile(path + ".pub")
	check(t, err)
	if derived := keygen(t, "-y", "-f", path); derived != string(public) || !bytes.HasPrefix(public, []byte(authorizedLine(key))) {
		t.Errorf("ssh-keygen has %q, the .pub file %q", derived, public)
	}
}

func TestEveryKindOfKeyFromOpenSSHLogsInWithItsFingerprint(t *testing.T) {
	t.Parallel()
	for _, kind := range [][]string{{"ed25519"}, {"ecdsa"}, {"rsa", "-b", "2048"}} {
		path := filepath.Join(t.TempDir(), "id")
		keygen(t, append([]string{"-N", "", "-f", path, "-t"}, kind...)...)
		want := strings.Fields(keygen(t, "-l", "-f", path))[1]
		public := keygen(t, "-y", "-f", path)
		for _, text := range []string{public, keygen(t, "-e", "-f", path)} {
			authorized, log := open(t, writeFile(t, text))
			if identity, _ := lookUp(authorized, parseKey(t, public)); identity.Fingerprint != want {
				t.Errorf("%s gave %+v; log: %s", text, identity, log)
			}
		}
	}
}

func keygen(t *testing.T, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath("ssh-keygen"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("ssh-keygen is not installed")
	}
	out, err := exec.CommandContext(t.Context(), "ssh-keygen", args...).Output()
	check(t, err)
	return string(out)
}
