package command

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"devgate/internal/config"
)

func ttlFlag(flags *pflag.FlagSet) *config.Lifetime {
	ttl := new(config.Lifetime)
	flags.Func("ttl", "delete a new box once it has not been used for `DURATION`, such as 2h or 7d", func(text string) error {
		if err := ttl.Set(text); err != nil || *ttl != 0 {
			return err
		}
		return fmt.Errorf("%.60q is not a duration; leave --ttl out to have the template's delete_after", text)
	})
	return ttl
}

var labelName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,127}$`)

func labelFlag(flags *pflag.FlagSet, usage string) map[string]string {
	const maxLabels, maxValue = 64, 1024
	labels := map[string]string{}
	flags.Func("label", usage, func(pair string) error {
		name, value, ok := strings.Cut(pair, "=")
		old, repeated := labels[name]
		switch {
		case !ok || !labelName.MatchString(name):
			return fmt.Errorf(`%.60q is not NAME=VALUE; a name is 1 to 128 letters, digits, ".", "_", "/" or "-", and starts with a letter or digit`, pair)
		case len(value) > maxValue || !utf8.ValidString(value):
			return fmt.Errorf("a label's value is UTF-8 text of at most %d bytes", maxValue)
		case repeated && old != value:
			return fmt.Errorf("%s is given two values; give one", name)
		case len(labels) == maxLabels:
			return fmt.Errorf("a box has at most %d labels", maxLabels)
		}
		labels[name] = value
		return nil
	})
	return labels
}

// manifestFlag adds --manifest, and returns what reads the manifest: nil if none was asked for.
func manifestFlag(flags *pflag.FlagSet) func(io.Reader, config.Grants) (*config.Manifest, error) {
	from := flags.String("manifest", "", "with `-`, lay the YAML or JSON on stdin over the template")
	return func(stdin io.Reader, grants config.Grants) (*config.Manifest, error) {
		if !flags.Changed("manifest") {
			return nil, nil
		}
		if *from != "-" {
			return nil, usageError("the gateway cannot read your files; write --manifest - and send the file on stdin")
		}
		manifest, err := config.ReadManifest(stdin, grants)
		if err != nil {
			return nil, usageError("%v", err)
		}
		return manifest, nil
	}
}
