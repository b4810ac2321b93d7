package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"devgate/keys"
)

func (s *setup) loadKeys() (err error) {
	if s.hostKey, err = keys.HostKey(s.path("host_key")); err != nil {
		return err
	}
	if err := keys.NewHostCertificate(s.HostCertificate, s.hostKey, s.log).Check(); err != nil {
		return fmt.Errorf("%w; make one with ssh-keygen -s CA -h -I devgate -n HOST %s", err, s.path("host_key.pub"))
	}
	if err := s.openKeyFiles(); err != nil {
		return err
	}
	if err := s.keys.UseStore(context.Background(), s.state); err != nil {
		return err
	}
	return s.keys.UseRevoked(func() string { return s.live.Get().RevokedKeys })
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
