package keys

import (
	"bytes"
	"context"
	"slices"

	"golang.org/x/crypto/ssh"
)

// HasKey tells whether an owner still has a key or a certificate that lets them in. Call UseStore first.
func (a *Authorized) HasKey(ctx context.Context, owner string) bool {
	v := a.View()
	if v.disabled[owner] {
		return false
	}
	holds := func(fingerprint string) bool {
		identity, err := v.plain(fingerprint, 0)
		return err == nil && identity.Owner == owner
	}
	for fingerprint, key := range v.added {
		if key.Owner == owner && holds(fingerprint) {
			return true
		}
	}
	vouched := false
	for _, g := range v.lines() {
		if g.admits(owner) && v.checkLine(g) == nil {
			if !g.authority {
				return true
			}
			vouched = true
		}
	}
	return vouched && v.hasCertificate(ctx, owner)
}

// hasCertificate goes by the certificates that an owner has logged in with, if there are any. The newest counts beyond its
// validity, as it does for a login: many last only minutes.
func (v View) hasCertificate(ctx context.Context, owner string) bool {
	held, err := v.state.HeldCertificates(ctx, owner)
	for i, wire := range held {
		key, _ := ssh.ParsePublicKey(wire)
		if c, ok := key.(*ssh.Certificate); ok && (i == 0 || uint64(v.now.Unix()) < c.ValidBefore) {
			if identity, err := v.certified(c, func(Identity) error { return nil }); err == nil && identity.Owner == owner {
				return true
			}
		}
	}
	return err == nil && len(held) == 0
}

// NoteLogin keeps, for HasKey, a certificate that has logged in. It writes nothing for a plain key or a known certificate.
func (a *Authorized) NoteLogin(ctx context.Context, identity Identity) {
	if identity.Certificate == nil || a.state == nil {
		return
	}
	wire := identity.Certificate.Marshal()
	held, err := a.state.HeldCertificates(ctx, identity.Owner)
	if err == nil && !slices.ContainsFunc(held, func(known []byte) bool { return bytes.Equal(known, wire) }) {
		err = a.state.AddHeldCertificate(ctx, identity.Owner, wire)
	}
	if err != nil {
		a.log.Warn("cannot record a certificate", "owner", identity.Owner, "error", err)
	}
}
