package keys

import (
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/crypto/ssh"
)

func privateFile(t *testing.T, seed byte, passphrase string) string {
	t.Helper()
	block, err := ssh.MarshalPrivateKey(privateKey(seed), "")
	if passphrase != "" {
		block, err = ssh.MarshalPrivateKeyWithPassphrase(privateKey(seed), "", []byte(passphrase))
	}
	check(t, err)
	return string(pem.EncodeToMemory(block))
}

func TestOnlyAKeyWithItsPrivateHalfIsTheOperators(t *testing.T) {
	client, _ := newKey(t, 1)
	key, line := newKey(t, 2)
	_, otherLine := newKey(t, 3)
	pkcs8, err := x509.MarshalPKCS8PrivateKey(privateKey(2))
	check(t, err)
	locked := string(pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte("hidden")}))
	for name, c := range map[string]struct{ public, private, owner string }{
		"a pair":                    {line, privateFile(t, 2, ""), "admin"},
		"with a passphrase":         {line, privateFile(t, 2, "pass"), "admin"},
		"in PKCS 8":                 {line, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: pkcs8})), "admin"},
		"locked in an old format":   {line, locked, "admin"},
		"a colleague's":             {line, "", ""},
		"beside a copy of itself":   {line, line, ""},
		"saved over one's own":      {line, privateFile(t, 3, ""), ""},
		"appended to one's own":     {otherLine + "\n" + line, privateFile(t, 3, ""), ""},
		"appended to a locked pair": {otherLine + "\n" + line, locked, ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, os.WriteFile(filepath.Join(dir, "id_ed25519.pub"), []byte(c.public), 0o600))
			if c.private != "" {
				check(t, os.WriteFile(filepath.Join(dir, "id_ed25519"), []byte(c.private), 0o600))
			}
			authorized, err := Operator(dir, client, slog.New(slog.DiscardHandler))
			check(t, err)
			wantOwner(t, authorized, key, c.owner)
		})
	}
}

func FuzzPrivateKeyFile(f *testing.F) {
	block, _ := ssh.MarshalPrivateKey(privateKey(1), "")
	f.Add(block.Type, block.Bytes)
	f.Fuzz(func(t *testing.T, kind string, body []byte) {
		if fingerprint, err := fingerprintOfPrivate(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: body})); err != nil && fingerprint != "" {
			t.Errorf("%q comes with the error %v", fingerprint, err)
		}
	})
}
