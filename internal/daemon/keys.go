package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"devgate/internal/backup"
	"devgate/keys"
)

func (s *setup) loadKeys() (err error) {
	if s.hostKey, err = keys.HostKey(s.path("host_key")); err != nil {
		return err
	}
	if _, err := s.openHostCertificate(s.hostKey, s.log); err != nil {
		return err
	}
	if err := s.openKeyFiles(); err != nil {
		return err
	}
	if err := s.keys.UseStore(context.Background(), s.state); err != nil {
		return err
	}
	return s.keys.UseRevoked(func() string { return s.live.Get().RevokedKeys })
}

// exposedKeys names the gateway's private keys that any user may read or write. A group's rights pass, since Kubernetes
// gives them to every file of a volume.
func (s *setup) exposedKeys() (problems []error) {
	for _, name := range backup.KeyFiles {
		if info, err := os.Stat(s.path(name)); err == nil && info.Mode().Perm()&0o006 != 0 {
			problems = append(problems, fmt.Errorf("%s is private, and its mode opens it to other users; close it with chmod 600", s.path(name)))
		}
	}
	return problems
}

func (s *setup) openHostCertificate(hostKey ssh.Signer, log *slog.Logger) (*keys.HostCertificate, error) {
	certificate := keys.NewHostCertificate(s.HostCertificate, hostKey, log)
	if err := certificate.Check(); err != nil {
		return nil, fmt.Errorf("%w; make one with ssh-keygen -s CA -h -I devgate -n HOST %s", err, s.path("host_key.pub"))
	}
	return certificate, nil
}

func (s *setup) openKeyFiles() (err error) {
	if s.AuthorizedKeys != "" {
		s.keys, err = keys.OpenFile(s.AuthorizedKeys, s.log)
		return err
	}
	client, err := keys.ClientKey(s.path("client_key"))
	if err != nil {
		return err
	}
	sshDir := s.path("no-home")
	if home, err := os.UserHomeDir(); err == nil {
		sshDir = filepath.Join(home, ".ssh")
	}
	s.keys, err = keys.Operator(sshDir, client, s.log)
	return err
}
