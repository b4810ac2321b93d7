package keys

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
)

// permits maps a certificate's extensions to the rights that it lacks without them.
var permits = map[string]Need{
	"permit-pty":              NeedPTY,
	"permit-agent-forwarding": NeedAgentForwarding,
	"permit-X11-forwarding":   NeedX11Forwarding,
	"permit-port-forwarding":  NeedOpen | NeedListen,
	"permit-user-rc":          NeedUserRC,
}

// certifiedAtLogin adds to certified what is checked only once: the signature and the period of validity.
func (v View) certifiedAtLogin(c *ssh.Certificate, from netip.Addr) (Identity, error) {
	identity, err := v.certified(c, func(i Identity) error { return i.checkSource(from) })
	if errors.Is(err, ErrUnknown) {
		return identity, err
	}
	if len(c.ValidPrincipals) == 0 {
		return Identity{Fingerprint: identity.Fingerprint}, errors.New("your certificate has no principal; sign the key with -n NAME")
	}
	if !isSigned(c) {
		return Identity{Fingerprint: identity.Fingerprint}, ErrUnknown
	}
	stamp := func(seconds uint64) string {
		return time.Unix(int64(min(seconds, math.MaxUint32)), 0).UTC().Format(time.RFC3339)
	}
	switch now := uint64(v.now.Unix()); {
	case now < c.ValidAfter:
		err = fmt.Errorf("your certificate is not valid before %s", stamp(c.ValidAfter))
	case now >= c.ValidBefore:
		err = fmt.Errorf("your certificate expired at %s; get a new one", stamp(c.ValidBefore))
	}
	return identity, err
}

// isSigned tells whether the signature is that of the authority which the certificate names. The library checks
// that only after all else, so it is given what makes the rest pass.
func isSigned(c *ssh.Certificate) bool {
	checker := ssh.CertChecker{Clock: func() time.Time { return time.Unix(int64(min(c.ValidAfter, math.MaxInt32<<8)), 0) }}
	for name := range c.CriticalOptions {
		checker.SupportedCriticalOptions = append(checker.SupportedCriticalOptions, name)
	}
	return checker.CheckCert(cmp.Or(c.ValidPrincipals...), c) == nil
}

// certified returns the identity from the first line of the certificate's authority that takes it and passes check.
func (v View) certified(c *ssh.Certificate, check func(Identity) error) (Identity, error) {
	identity, err := Identity{Fingerprint: ssh.FingerprintSHA256(c.Key)}, ErrUnknown
	authority := ssh.FingerprintSHA256(c.SignatureKey)
	for _, set := range v.sets {
		for _, g := range set.authorities[authority] {
			found, refusal := g.certify(c)
			if refusal == nil {
				refusal = cmp.Or(v.checkLine(g), check(found))
			}
			switch {
			case v.revoked.has(c):
				return found, errRevoked
			case refusal == nil:
				return found, nil
			case identity.Owner == "": // a line for its principal has the better reason
				identity, err = found, refusal
			}
		}
	}
	return identity, err
}

// certify returns the identity that an authority's line gives a certificate: the rights that both allow.
func (g grant) certify(c *ssh.Certificate) (Identity, error) {
	i := g.Identity
	i.Owner, i.Fingerprint, i.Comment, i.Certificate = g.ownerOf(c), ssh.FingerprintSHA256(c.Key), printable(c.KeyId), c
	_, noTouch := c.Extensions["no-touch-required"]
	switch {
	case c.CertType != ssh.UserCert:
		return i, errors.New("your certificate is a host's; sign the key without -h")
	case c.Signature.Format == ssh.KeyAlgoRSA:
		return i, errors.New("your certificate is signed with SHA-1; sign it with -t rsa-sha2-512")
	case i.Owner == "":
		return i, errors.New("your certificate has no principal that the gateway takes from its authority")
	// The library would waive the touch for the certificate alone, where sshd wants the line to agree.
	case noTouch && !g.NoTouch && isSecurityKey(c.Key):
		return i, errors.New("your certificate has no-touch-required, which its authority's line does not allow")
	}
	i.NoTouch = i.NoTouch && noTouch
	for extension, rights := range permits {
		if _, permitted := c.Extensions[extension]; !permitted {
			i.denied |= rights
		}
	}
	_, verify := c.CriticalOptions["verify-required"]
	if (verify || g.verifyRequired) && isSecurityKey(c.Key) {
		return i, errVerifyRequired
	}
	err := cmp.Or(checkKey(c.Key), i.applyCritical(c.CriticalOptions))
	return i, err
}

// ownerOf returns the owner that the first fitting principal stands for, or "".
func (g grant) ownerOf(c *ssh.Certificate) string {
	for _, principal := range c.ValidPrincipals {
		switch {
		case g.principals != nil && !slices.Contains(g.principals, principal):
		case g.named && (g.principals != nil || principal == g.Owner):
			return g.Owner
		case !g.named && ownerName.MatchString(principal) && (g.owners == nil || g.owners.match(principal)):
			return principal
		}
	}
	return ""
}

func (i *Identity) applyCritical(options map[string]string) (err error) {
	for name, value := range options {
		switch name {
		case "verify-required":
		case "force-command":
			if i.command != nil && *i.command != value {
				return errors.New("your certificate forces another command than its authority's line does")
			}
			i.command, err = &value, checkCommand(value)
		case "source-address":
			i.sources, err = parsePatterns(value, func(network string) error {
				_, err := parseNetwork(network)
				return err
			})
		default:
			err = errors.New("the gateway does not know it")
		}
		if err != nil {
			return fmt.Errorf("your certificate has the critical option %.60q: %w", name, err)
		}
	}
	return nil
}
