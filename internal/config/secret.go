package config

import (
	"slices"

	"devgate/internal/config/netrule"
)

// Secret is a credential that the gateway adds to the requests of some owners' boxes.
type Secret struct {
	Host   string `yaml:"host"`
	Header string `yaml:"header"`
	Basic  string `yaml:"basic"`
	// Owners may hold "*".
	Owners []string `yaml:"owners"`
	// One of these says where the value is.
	ValueEnv  string `yaml:"value_env"`
	ValueFile string `yaml:"value_file" is:"path"`
}

// Use says where the secret goes.
func (s Secret) Use() netrule.Use { return netrule.Use{Host: s.Host, Header: s.Header, Basic: s.Basic} }

// IsFor tells whether an owner's boxes get the secret.
func (s Secret) IsFor(owner string) bool {
	return slices.Contains(s.Owners, owner) || slices.Contains(s.Owners, "*")
}

func (s *Secret) check(at *place) {
	_, err := s.Use().Check()
	switch {
	case err != nil:
		at.fail(err)
	case len(s.Owners) == 0:
		at.failf(`it is for nobody; add owners: [NAME], or ["*"] for all`)
	case (s.ValueEnv == "") == (s.ValueFile == ""):
		at.failf("the value is never in the config; name its variable with value_env, or its file with value_file")
	}
}
