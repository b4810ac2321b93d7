package config

import (
	"strconv"
	"time"

	"github.com/docker/go-units"
)

// Size is a number of bytes.
type Size int64

// Duration is a length of time.
type Duration time.Duration

// ParseSize reads a size such as 512m.
func ParseSize(text string) (Size, error) { n, err := units.RAMInBytes(text); return Size(n), err }

// ParseDuration reads a duration such as 90s.
func ParseDuration(text string) (Duration, error) {
	d, err := time.ParseDuration(text)
	return Duration(d), err
}

func (s Size) String() string                   { return strconv.FormatInt(int64(s), 10) }
func (s *Size) Set(text string) (err error)     { *s, err = ParseSize(text); return err }
func (*Size) Type() string                      { return "size" }
func (d Duration) String() string               { return time.Duration(d).String() }
func (d *Duration) Set(text string) (err error) { *d, err = ParseDuration(text); return err }
func (*Duration) Type() string                  { return "duration" }
