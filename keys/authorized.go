// Package keys holds the gateway's own SSH keys and decides which public keys may log in.
package keys

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

// operatorOwner owns the operator's boxes. An authorized_keys line reaches them with owner="admin".
const operatorOwner = "admin"

// Identity is who a key stands for.
type Identity struct {
	// Owner is the key's owner= name, or else its fingerprint.
	Owner string
	Admin bool
	// Fingerprint is as ssh-keygen -l prints it: SHA256:…
	Fingerprint string
	// Comment is the text after the key, printable and at most 256 bytes long.
	Comment string

	restrictions
}

// keySet maps a key in wire format to its identity. It is never changed once it has been built.
type keySet map[string]Identity

// Authorized is the set of keys that may log in. It is safe for concurrent use.
type Authorized struct {
	mu sync.Mutex
	// current re-reads what has changed. The first set that has a key counts. It is called under mu.
	current func() []keySet
}

// OpenFile follows an authorized_keys file, which must be readable at first. While it is not, no one is let in.
// Lines that cannot be honoured are logged, once for each change of the file.
func OpenFile(path string, log *slog.Logger) (*Authorized, error) {
	file := &keyFile{path: path, log: log}
	if err := file.refresh(); err != nil {
		return nil, fmt.Errorf("cannot read the authorized keys in %s: %w; name a file with one public key a line", path, err)
	}
	return &Authorized{current: func() []keySet { return []keySet{file.current()} }}, nil
}

// Operator lets in the client key and the keys in sshDir/*.pub, as they come and go, all as the admin owner "admin".
func Operator(sshDir string, client ssh.PublicKey, log *slog.Logger) (*Authorized, error) {
	if client == nil {
		return nil, errors.New("the operator's keys need a client key")
	}
	own := keySet{string(client.Marshal()): {
		Owner: operatorOwner, Admin: true, Fingerprint: ssh.FingerprintSHA256(client), Comment: "devgate client key",
	}}
	if _, err := os.ReadDir(sshDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot list the operator's public keys; only the client key can log in", "error", err)
	}
	files := map[string]*keyFile{}
	current := func() []keySet {
		sets, known := []keySet{own}, files
		files = map[string]*keyFile{}
		for _, path := range publicKeyFiles(sshDir) {
			if files[path] = known[path]; files[path] == nil {
				files[path] = &keyFile{path: path, log: log, operator: true}
			}
			sets = append(sets, files[path].current())
		}
		return sets
	}
	current()
	return &Authorized{current: current}, nil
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

func (a *Authorized) sets() []keySet {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.current()
}

// Lookup says who a key stands for. It records nothing, so it may be called before the client has proved
// that it holds the key.
func (a *Authorized) Lookup(key ssh.PublicKey) (Identity, bool) {
	wire := key.Marshal()
	for _, set := range a.sets() {
		if identity, ok := set[string(wire)]; ok {
			return identity, true
		}
	}
	return Identity{}, false
}

// Len counts the keys that may log in.
func (a *Authorized) Len() int {
	distinct := map[string]bool{}
	for _, set := range a.sets() {
		for wire := range set {
			distinct[wire] = true
		}
	}
	return len(distinct)
}
