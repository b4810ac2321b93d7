package config

import "sync/atomic"

// Live holds the settings in force, which a reload replaces. It is safe for concurrent use.
type Live struct{ current atomic.Pointer[Config] }

// NewLive returns a Live that holds c.
func NewLive(c *Config) *Live {
	l := &Live{}
	l.Set(c)
	return l
}

// Get returns the settings, which nobody may change.
func (l *Live) Get() *Config { return l.current.Load() }

// Set puts c in force.
func (l *Live) Set(c *Config) { l.current.Store(c) }
