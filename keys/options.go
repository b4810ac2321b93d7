package keys

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// option is one of the comma-separated words in front of a key: name, or name="value".
type option struct {
	name, value string
	hasValue    bool
}

// rule says how an option is honoured.
type rule struct {
	takesValue bool
	repeats    bool
	// apply is nil for an option that devgate cannot honour. Ignoring it could give a key more than was meant.
	apply func(identity *Identity, value string) error
}

// rules has devgate's options and those of sshd(8).
var rules = map[string]rule{
	"owner": {takesValue: true, apply: setOwner},
	"role":  {takesValue: true, apply: setRole},

	"owners":              {takesValue: true},
	"threads":             {takesValue: true},
	"command":             {takesValue: true},
	"environment":         {takesValue: true, repeats: true},
	"expiry-time":         {takesValue: true, repeats: true},
	"from":                {takesValue: true},
	"permitlisten":        {takesValue: true, repeats: true},
	"permitopen":          {takesValue: true, repeats: true},
	"principals":          {takesValue: true},
	"tunnel":              {takesValue: true},
	"cert-authority":      {},
	"restrict":            {},
	"agent-forwarding":    {},
	"no-agent-forwarding": {},
	"port-forwarding":     {},
	"no-port-forwarding":  {},
	"pty":                 {},
	"no-pty":              {},
	"user-rc":             {},
	"no-user-rc":          {},
	"x11-forwarding":      {},
	"no-x11-forwarding":   {},
	"no-touch-required":   {},
	"verify-required":     {},
}

// An owner's name has no colon, so it never equals the fingerprint that an unnamed owner goes by.
var ownerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}$`)

func setOwner(identity *Identity, name string) error {
	if !ownerName.MatchString(name) {
		return errors.New("an owner's name is 1 to 128 letters, digits or . _ @ + -, and starts with a letter or digit")
	}
	identity.Owner = name
	return nil
}

var fingerprintForm = regexp.MustCompile(`^SHA256:[A-Za-z0-9+/]{43}$`)

// CheckOwner returns an error that states the rule, unless name can be an owner's: a given one, or a key's fingerprint.
func CheckOwner(name string) error {
	if fingerprintForm.MatchString(name) {
		return nil
	}
	return setOwner(new(Identity), name)
}

func setRole(identity *Identity, role string) error {
	if role != "admin" {
		return errors.New(`the only role is role="admin"; leave the option out for other keys`)
	}
	identity.Admin = true
	return nil
}

func applyOptions(identity *Identity, options []option) error {
	seen := map[string]bool{}
	for _, o := range options {
		rule, known := rules[o.name]
		switch {
		case !known:
			return fmt.Errorf("%.32q is not an option; remove it, or start the line with # if it is a comment", o.name)
		case rule.apply == nil:
			return fmt.Errorf("the option %s is not supported by this version; the key works only without it", o.name)
		case rule.takesValue && !o.hasValue:
			return fmt.Errorf(`the option %s needs a value; write %[1]s="value"`, o.name)
		case !rule.takesValue && o.hasValue:
			return fmt.Errorf("the option %s takes no value", o.name)
		case seen[o.name] && !rule.repeats:
			return fmt.Errorf("the option %s is given twice; keep one", o.name)
		}
		seen[o.name] = true
		if err := rule.apply(identity, o.value); err != nil {
			return err
		}
	}
	return nil
}

// As in sshd, names ignore case, and \" is the only escape.
var optionSyntax = regexp.MustCompile(`^([A-Za-z0-9_-]+)(="((?:[^"\\]|\\+[^\\])*)")?`)

// cutOptions splits the options from the start of a line. Its errors repeat nothing of the line.
func cutOptions(line string) (options []option, rest string, err error) {
	for {
		match := optionSyntax.FindStringSubmatch(line)
		if match == nil {
			return nil, "", errors.New(`the options are malformed; write them as owner="ops",role="admin", with no spaces between them`)
		}
		options = append(options, option{strings.ToLower(match[1]), strings.ReplaceAll(match[3], `\"`, `"`), match[2] != ""})
		switch line = line[len(match[0]):]; {
		case line == "" || line[0] == ' ' || line[0] == '\t':
			return options, strings.TrimSpace(line), nil
		case line[0] == ',':
			line = line[1:]
		case line[0] == '=':
			return nil, "", errors.New(`an option's value needs a double quote on each side, as in owner="ops"`)
		default:
			return nil, "", errors.New("only options, separated by commas, may stand in front of the key")
		}
	}
}

// startsWithOption reports whether a line begins with the name of an option.
func startsWithOption(line string) bool {
	match := optionSyntax.FindStringSubmatch(line)
	if match == nil {
		return false
	}
	rule, known := rules[strings.ToLower(match[1])]
	return known && (!rule.takesValue || strings.HasPrefix(line[len(match[1]):], "="))
}
