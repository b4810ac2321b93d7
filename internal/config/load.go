package config

import "errors"

// Load reads the settings.
func Load(flags Flags, getenv func(string) string) (*Config, error) {
	return nil, errors.ErrUnsupported
}
