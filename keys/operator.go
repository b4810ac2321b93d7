package keys

import (
	"bytes"
	"encoding/pem"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"
)

// Operator lets in the client key and the key pairs in sshDir, as they come and go, all as the admin owner "admin".
// A public key without its private half may be anyone's.
func Operator(sshDir string, client ssh.PublicKey, log *slog.Logger) (*Authorized, error) {
	if client == nil {
		return nil, errors.New("the operator's keys need a client key")
	}
	own := loadKeys(keyText(client)+" devgate client key", true, log)
	if _, err := os.ReadDir(sshDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot list the operator's public keys; only the client key can log in", "error", err)
	}
	pairs := map[string]*pair{}
	a := &Authorized{log: log, files: func(v *View) {
		known := pairs
		v.sets, pairs = []keySet{own}, map[string]*pair{}
		for _, path := range publicKeyFiles(sshDir) {
			if pairs[path] = known[path]; pairs[path] == nil {
				pairs[path] = followPair(path, log)
			}
			if set, ok := pairs[path].current(); ok {
				v.sets = append(v.sets, set)
			}
		}
	}}
	a.View()
	return a, nil
}

func publicKeyFiles(dir string) []string {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed has no keys
	var paths []string
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasSuffix(name, ".pub") && !strings.HasSuffix(name, "-cert.pub") && !strings.HasPrefix(name, ".") {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// A pair is a .pub file, and the fingerprint of the private key beside it.
type pair struct {
	public  *followed[keySet]
	private *followed[string]
}

func followPair(path string, log *slog.Logger) *pair {
	return &pair{followKeys(path, true, log), &followed[string]{
		path: strings.TrimSuffix(path, ".pub"), parse: fingerprintOfPrivate,
		complain: func(err error) {
			log.Info("a public key is left out, since its private key is not beside it; if it is yours, use `key add`", "file", path, "reason", err)
		},
	}}
}

// current returns the one key that both files have.
func (p *pair) current() (keySet, bool) {
	fingerprint, err := p.private.current()
	if err != nil {
		return keySet{}, false
	}
	set, err := p.public.current()
	for listed, g := range set.plain {
		if listed == fingerprint || fingerprint == "" && len(set.plain) == 1 {
			return keySet{plain: map[string]grant{listed: g}, mentioned: map[string]bool{listed: true}}, err == nil
		}
	}
	return keySet{}, false
}

// fingerprintOfPrivate returns "" for a key in an old format, whose passphrase hides the public half too.
func fingerprintOfPrivate(data []byte) (string, error) {
	block, _ := pem.Decode(data)
	if block == nil || !strings.HasSuffix(block.Type, "PRIVATE KEY") {
		return "", errors.New("it is not a private key")
	}
	// OpenSSH's PROTOCOL.key. The library does not read the files of security keys.
	var envelope struct {
		Cipher, KDF, KDFOptions string
		Keys                    uint32
		Public                  []byte
		Rest                    []byte `ssh:"rest"`
	}
	if body, ok := bytes.CutPrefix(block.Bytes, []byte("openssh-key-v1\x00")); ok && ssh.Unmarshal(body, &envelope) == nil {
		key, err := ssh.ParsePublicKey(envelope.Public)
		if err != nil {
			return "", err
		}
		return ssh.FingerprintSHA256(key), nil
	}
	if block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "" {
		return "", nil
	}
	signer, err := ssh.ParsePrivateKey(data)
	if err != nil {
		return "", err
	}
	return ssh.FingerprintSHA256(signer.PublicKey()), nil
}
