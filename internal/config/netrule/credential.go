package netrule

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Use says where a secret goes: to which host, and as a bearer token unless Header or Basic is set.
type Use struct {
	Host string
	// Header gets the value as it is. Basic is the user whose password it is.
	Header, Basic string
}

const (
	alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	maxWord       = 128
	maxUser       = 256
)

// framingHeaders steer a request, or end at a proxy.
var framingHeaders = strings.Fields(`host content-length transfer-encoding connection upgrade te trailer keep-alive expect
	accept-encoding proxy-authorization proxy-connection`)

// CheckSecretName refuses what cannot name a secret.
func CheckSecretName(name string) error {
	if name == "" || len(name) > maxWord || strings.Trim(name, alphanumerics+"._-") != "" || strings.Trim(name[:1], alphanumerics) != "" {
		return fmt.Errorf("a secret's name is 1 to %d letters, digits, dots, _ or -, and starts with a letter or digit", maxWord)
	}
	return nil
}

// Check returns the host that u names. Its errors quote nothing, since a value may have been put in the wrong place.
func (u Use) Check() (Target, error) {
	to, err := ParseTarget(u.Host, 0)
	switch {
	case err != nil:
		err = errors.New("a secret is for one host, without a scheme, path or *; write one such as github.com or git.example.com:8443")
	case u.Header != "" && u.Basic != "":
		err = errors.New("a secret goes in a header or is a password; give header or basic, not both")
	case len(u.Header) > maxWord || strings.Trim(u.Header, alphanumerics+"_-") != "":
		err = fmt.Errorf("a header's name is at most %d letters, digits, _ or -; write one such as X-Api-Key", maxWord)
	case slices.Contains(framingHeaders, strings.ToLower(u.Header)):
		err = fmt.Errorf("the header %s cannot carry a secret; write one such as X-Api-Key", u.Header)
	case len(u.Basic) > maxUser || strings.ContainsFunc(u.Basic, func(r rune) bool { return r < ' ' || r == 0x7f || r == ':' }):
		err = fmt.Errorf("basic takes a user's name alone: at most %d bytes, with no colon or control character", maxUser)
	}
	return to, err
}
