package config

import (
	"errors"
	"strings"
	"time"
)

// Lifetime is a Duration that may be "never", which is its zero. It is a pflag.Value.
type Lifetime Duration

const never = "never"

// String gives the lifetime as Set takes it.
func (l Lifetime) String() string {
	if l == 0 {
		return never
	}
	return Duration(l).String()
}

// Set parses "never", or a duration of a second or more.
func (l *Lifetime) Set(text string) error {
	if strings.EqualFold(strings.TrimSpace(text), never) {
		*l = 0
		return nil
	}
	parsed, err := parseDuration(text)
	switch {
	case err != nil:
		return err
	case time.Duration(parsed) < time.Second:
		// 0 could mean "at once" or "never", and a wrong guess would delete work.
		return errors.New("a lifetime is 1s or more; write never for no limit")
	}
	*l = Lifetime(parsed)
	return nil
}

// Type names the kind of value in a command's help.
func (*Lifetime) Type() string { return "duration" }
