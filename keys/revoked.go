package keys

import (
	"bytes"
	"crypto/sha1"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// revocations is a list of revoked keys and certificates. A nil one is empty.
type revocations struct {
	// keys holds fingerprints, and oldHashes raw SHA-1 hashes.
	keys, oldHashes map[string]bool
	certificates    []revokedCertificates
}

// has tells whether a key is revoked. A certificate also is with its key or its authority.
func (r *revocations) has(key ssh.PublicKey) bool {
	if r == nil {
		return false
	}
	if c, ok := key.(*ssh.Certificate); ok {
		return r.has(c.Key) || r.has(c.SignatureKey) ||
			slices.ContainsFunc(r.certificates, func(section revokedCertificates) bool { return section.has(c) })
	}
	old := sha1.Sum(key.Marshal())
	return r.keys[ssh.FingerprintSHA256(key)] || r.oldHashes[string(old[:])]
}

// parseRevoked reads a KRL, or else public keys and fingerprints, one a line. Like sshd it takes nothing of a list
// that it cannot read in full, since that would let in a key that was meant to be on it.
func parseRevoked(data []byte) (*revocations, error) {
	r := &revocations{keys: map[string]bool{}, oldHashes: map[string]bool{}}
	if body, isKRL := bytes.CutPrefix(data, []byte(krlMagic)); isKRL {
		return r, r.readKRL(body)
	}
	text := decode(data)
	lines := strings.Split(text, "\n")
	for e := range entries(text) {
		switch first, _ := cutWord(strings.TrimSpace(lines[e.line-1])); {
		case fingerprintForm.MatchString(first):
			r.keys[first] = true
		case errors.Is(e.err, errDSA): // it cannot log in anyway
		case e.err != nil:
			return nil, fmt.Errorf("line %d: %w", e.line, e.err)
		default:
			if c, ok := e.key.(*ssh.Certificate); ok {
				e.key = c.Key
			}
			r.keys[ssh.FingerprintSHA256(e.key)] = true
		}
	}
	return r, nil
}

// CheckRevoked returns why path, unless it is empty, is no list of revoked keys.
func CheckRevoked(path string) error {
	if path == "" {
		return nil
	}
	if err := (&followed[*revocations]{path: path, parse: parseRevoked}).refresh(); err != nil {
		return fmt.Errorf("cannot read the revoked keys in %s: %w; name a list of public keys, which may be empty, or a KRL", path, err)
	}
	return nil
}

// UseRevoked refuses the keys in the file that path names at the time, if it names one. While that cannot be read,
// no one is let in.
func (a *Authorized) UseRevoked(path func() string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.revoked.path = path
	return CheckRevoked(path())
}

type revokedFile struct {
	path func() string
	file *followed[*revocations]
}

func (r *revokedFile) current(log *slog.Logger) (*revocations, error) {
	path := ""
	if r.path != nil {
		path = r.path()
	}
	if path == "" {
		return nil, nil
	}
	if r.file == nil || r.file.path != path {
		r.file = &followed[*revocations]{path: path, parse: parseRevoked, complain: func(err error) {
			log.Error("cannot read the revoked keys; no one can log in until that is mended", "file", path, "error", err)
		}}
	}
	return r.file.current()
}
