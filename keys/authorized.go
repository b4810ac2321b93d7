// Package keys holds the gateway's own SSH keys and decides which public keys may log in.
package keys

import (
	"errors"
	"log/slog"

	"golang.org/x/crypto/ssh"
)

// Identity is who a key stands for.
type Identity struct {
	Owner       string
	Admin       bool
	Fingerprint string
	Comment     string
}

// Authorized is the set of keys that may log in.
type Authorized struct{}

func HostKey(path string) (ssh.Signer, error)                     { return nil, errors.ErrUnsupported }
func ClientKey(path string) (ssh.PublicKey, error)                { return nil, errors.ErrUnsupported }
func OpenFile(path string, log *slog.Logger) (*Authorized, error) { return nil, errors.ErrUnsupported }
func Operator(sshDir string, client ssh.PublicKey, log *slog.Logger) (*Authorized, error) {
	return nil, errors.ErrUnsupported
}
func (a *Authorized) Lookup(key ssh.PublicKey) (Identity, bool) { return Identity{}, false }
func (a *Authorized) Len() int                                  { return 0 }
