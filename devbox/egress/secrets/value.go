package secrets

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/textproto"
	"net/url"
	"os"
	"slices"
	"strings"

	"devgate/internal/config"
	"devgate/internal/config/netrule"
	"devgate/internal/text"
)

// Credential is a header to add to a request.
type Credential struct {
	// Name is the secret's.
	Name          string
	Header, Value string
	// Spellings are the forms in which a host might give the secret back.
	Spellings []string
}

// For returns what to add to an owner's requests to a host. Of several secrets for one header, the owner's own beats the
// config's, and then one that names the port beats one that does not.
func (v *Vault) For(ctx context.Context, owner string, to netrule.Target) ([]Credential, error) {
	all, err := v.List(ctx, owner)
	if err != nil {
		return nil, err
	}
	var found []Credential
	for _, fromConfig := range []bool{false, true} {
		for _, wanted := range []netrule.Target{to, {Host: to.Host}} {
			for _, secret := range all {
				taken := slices.ContainsFunc(found, func(c Credential) bool { return c.Header == headerName(secret.Header) })
				if host, _ := netrule.ParseTarget(secret.Host, 0); host != wanted || secret.Updated.IsZero() != fromConfig || taken {
					continue
				}
				value, err := secret.value()
				if err != nil {
					return nil, fmt.Errorf("the secret %s, for %s, cannot be used: %w", secret.Name, to.Host, err)
				}
				found = append(found, credential(secret, value))
			}
		}
	}
	return found, nil
}

func headerName(header string) string {
	return textproto.CanonicalMIMEHeaderKey(cmp.Or(header, "Authorization"))
}

func credential(secret Info, value string) Credential {
	c := Credential{Name: secret.Name, Header: headerName(secret.Header), Value: value}
	c.Spellings = slices.Compact([]string{value, url.QueryEscape(value), strings.ReplaceAll(value, "/", `\/`)})
	switch _, token, hasScheme := strings.Cut(value, " "); {
	case secret.Basic != "":
		encoded := base64.StdEncoding.EncodeToString([]byte(secret.Basic + ":" + value))
		c.Value, c.Spellings = "Basic "+encoded, append(c.Spellings, strings.TrimRight(encoded, "="))
	case secret.Header == "":
		c.Value = "Bearer " + value
	case hasScheme: // as in "token abc"
		c.Spellings = append(c.Spellings, token)
	}
	return c
}

// CleanValue returns a value without the line end that a file or echo leaves, if it fits a header.
func CleanValue(content string) (string, error) {
	value := strings.TrimRight(content, "\r\n")
	switch {
	case strings.TrimSpace(value) == "":
		return "", errors.New("the value is empty")
	case len(value) > MaxValue:
		return "", fmt.Errorf("the value is larger than the limit of %v", config.Size(MaxValue))
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return "", errors.New("the value has several lines or a control character, which no HTTP header can carry")
	}
	return value, nil
}

// configValue reads a file anew each time, so that a token can be rotated in place.
func configValue(secret config.Secret) (string, error) {
	content, source := os.Getenv(secret.ValueEnv), "the variable that value_env names" // someone may have put the value there
	if secret.ValueFile != "" {
		var err error
		if content, err = text.ReadFile(secret.ValueFile, 1); err != nil {
			return "", fmt.Errorf("cannot read %s: %w; correct value_file", secret.ValueFile, err)
		}
		source = secret.ValueFile
	}
	value, err := CleanValue(content)
	if err != nil {
		return "", fmt.Errorf("%w; set it in %s", err, source)
	}
	return value, nil
}

// CheckConfig refuses secrets whose values cannot be had.
func CheckConfig(given map[string]config.Secret) error {
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(given)) {
		_, err := configValue(given[name])
		if err = cmp.Or(netrule.CheckSecretName(name), err); err != nil {
			problems = append(problems, fmt.Errorf("secret %.140q: %w", name, err))
		}
	}
	return errors.Join(problems...)
}

// Files returns the files that hold values, which no box may be given.
func Files(given map[string]config.Secret) []string {
	var files []string
	for _, secret := range given {
		if secret.ValueFile != "" {
			files = append(files, secret.ValueFile)
		}
	}
	return files
}
