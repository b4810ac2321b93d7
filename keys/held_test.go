package keys

import (
	"os"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

func (f *family) wantKey(when string, want bool) {
	f.t.Helper()
	if got := f.HasKey(f.t.Context(), "ana"); got != want {
		f.t.Errorf("%s, HasKey is %v", when, got)
	}
}

func TestAnOwnerHasAKeyUntilTheLastIsTakenBack(t *testing.T) {
	f := newFamily(t)
	f.wantKey("with a line", true)
	check(t, f.SetDisabled(t.Context(), f.bo, "ana", true))
	f.wantKey("disabled", false)
	check(t, f.SetDisabled(t.Context(), f.bo, "ana", false))
	f.write(`owner="ana",expiry-time="20200101" ` + f.lines[0])
	f.wantKey("expired, with the keys that it added", false)
	f.write(`owner="cy",role="admin" ` + f.lines[0])
	f.wantKey("with keys that an admin added", true)
	f.write("")
	f.wantKey("removed", false)
}

func TestAnAuthorityGivesNoKeyToAnOwnerWhoseCertificatesAreRevoked(t *testing.T) {
	f, authority, revoked := newFamily(t), newSigner(t, 7), writeFile(t, "")
	check(t, f.UseRevoked(func() string { return revoked }))
	f.write(`cert-authority,owners="*" ` + authorizedLine(authority.PublicKey()))
	f.wantKey("before any login", true)
	logIn := func(seed byte, until time.Time) string {
		key, line := newKey(t, seed)
		c := certify(t, key, authority, func(c *ssh.Certificate) { c.ValidBefore = uint64(until.Unix()) })
		f.NoteLogin(t.Context(), Identity{Owner: "ana", Certificate: c})
		return line + "\n"
	}
	logIn(20, time.Now().Add(-time.Hour))
	f.wantKey("when the newest has run out", true)
	laptop, desktop := logIn(21, time.Now().Add(time.Hour)), logIn(22, time.Now().Add(time.Hour))
	check(t, os.WriteFile(revoked, []byte(desktop), 0o600))
	f.wantKey("with one of two revoked", true)
	check(t, os.WriteFile(revoked, []byte(desktop+laptop), 0o600))
	f.wantKey("with both revoked", false)
}
