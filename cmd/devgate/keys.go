package main

import (
	"os"
	"path/filepath"

	"devgate/keys"
)

func (s *setup) loadKeys() (err error) {
	if s.hostKey, err = keys.HostKey(s.path("host_key")); err != nil {
		return err
	}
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
