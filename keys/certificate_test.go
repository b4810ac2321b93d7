package keys

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"devgate/internal/testing/testrig"
)

func newSigner(t *testing.T, seed byte) ssh.Signer {
	t.Helper()
	signer, err := ssh.NewSignerFromKey(privateKey(seed))
	check(t, err)
	return signer
}

// certify returns a certificate for ana that permits everything, after change has had it.
func certify(t *testing.T, key ssh.PublicKey, authority ssh.Signer, change func(*ssh.Certificate)) *ssh.Certificate {
	t.Helper()
	c := &ssh.Certificate{Key: key, CertType: ssh.UserCert, ValidPrincipals: []string{"ana"}, ValidBefore: ssh.CertTimeInfinity}
	c.CriticalOptions, c.Extensions = map[string]string{}, map[string]string{}
	for extension := range permits {
		c.Extensions[extension] = ""
	}
	change(c)
	principals := c.ValidPrincipals
	if len(principals) == 0 { // ssh-keygen signs that, and the library does not
		c.ValidPrincipals = []string{"none"}
	}
	check(t, c.SignCert(rand.Reader, authority))
	c.ValidPrincipals = principals
	return c
}

func TestACertificateIsItsPrincipalWithinWhatItsAuthorityMayGive(t *testing.T) {
	key, _ := newKey(t, 1)
	authority, now := newSigner(t, 2), uint64(time.Now().Unix())
	as := func(principals ...string) func(*ssh.Certificate) {
		return func(c *ssh.Certificate) { c.ValidPrincipals = principals }
	}
	critical := func(name, value string) func(*ssh.Certificate) {
		return func(c *ssh.Certificate) { c.CriticalOptions[name] = value }
	}
	for _, row := range []struct {
		lines  string // the options of each of the authority's lines
		change func(*ssh.Certificate)
		want   string
	}{
		{`owners="*"`, as("ana"), "is ana."},
		{`owners="*,!root"`, as("root", "no name", "ana", "bo"), "is ana."},
		{`owners="b*"`, as("ana"), "no principal that"},
		{`owners="*"`, as(), "-n NAME"},
		{`owners="*"`, as(ssh.FingerprintSHA256(key)), "no principal that"},
		{`principals="bo,ana"`, as("ana"), "is ana."},
		{`owner="ana"`, as("ana"), "is ana."},
		{`owner="ops"`, as("ana"), "no principal that"},
		{`principals="oncall",owner="ops",role="admin" owners="*"`, as("ana", "oncall"), "is ops, admin."},
		{`principals="oncall",owner="ops",role="admin" owners="*"`, as("ana"), "is ana."},
		{`owners="*",from="10.*" owners="*",no-pty`, as("ana"), "is ana, restricted."},
		{`owners="*",expiry-time="20200101Z"`, as("ana"), "expired at 2020-01-01"},
		{`owners="*"`, func(c *ssh.Certificate) { c.ValidBefore = now + 3600 }, "is ana."},
		{`owners="*"`, func(c *ssh.Certificate) { c.ValidBefore = now }, "certificate expired"},
		{`owners="*"`, func(c *ssh.Certificate) { c.ValidAfter = now + 3600 }, "not valid before"},
		{`owners="*"`, func(c *ssh.Certificate) { c.CertType = ssh.HostCert }, "a host's"},
		{`owners="*"`, func(c *ssh.Certificate) { delete(c.Extensions, "permit-pty") }, "is ana, restricted."},
		{`owners="*"`, func(c *ssh.Certificate) { c.Extensions["login@example.com"] = "x" }, "is ana."},
		{`owners="*"`, critical("source-address", "10.0.0.1,192.0.2.0/24"), "is ana, restricted."},
		{`owners="*"`, critical("source-address", "192.0.3.0/24"), "may not log in from 192.0.2.7"},
		{`owners="*"`, critical("source-address", "*"), `"source-address"`},
		{`owners="*",command="a"`, critical("force-command", "a"), "is ana, restricted."},
		{`owners="*",command="a"`, critical("force-command", "b"), "another command"},
		{`owners="*"`, critical("new@example.com", ""), "does not know it"},
	} {
		var text strings.Builder
		for options := range strings.FieldsSeq(row.lines) {
			fmt.Fprintf(&text, "cert-authority,%s %s\n", options, keyText(authority.PublicKey()))
		}
		authorized, _ := open(t, writeFile(t, text.String()))
		identity, err := lookUp(authorized, certify(t, key, authority, row.change))
		got := fmt.Sprint(err)
		if err == nil {
			got = "is " + identity.Owner + map[bool]string{true: ", admin"}[identity.Admin] + map[bool]string{true: ", restricted"}[identity.Restricted()] + "."
			check(t, authorized.View().Recheck(identity, office))
		}
		if !strings.Contains(got, row.want) {
			t.Errorf("%s: got %q; want %q", row.lines, got, row.want)
		}
	}
}

func TestOnlyAnAuthoritysOwnSignatureCounts(t *testing.T) {
	key, _ := newKey(t, 1)
	authority, plain := newSigner(t, 2), newSigner(t, 3)
	authorized, _ := open(t, writeFile(t, `cert-authority,owners="*" `+keyText(authority.PublicKey())+"\n"+keyText(plain.PublicKey())))
	unchanged := func(*ssh.Certificate) {}
	edited, renamed := certify(t, key, authority, unchanged), certify(t, key, plain, unchanged)
	edited.ValidPrincipals, renamed.SignatureKey = []string{"bo"}, authority.PublicKey()
	for i, offered := range []ssh.PublicKey{edited, renamed, certify(t, key, plain, unchanged), key, authority.PublicKey()} {
		if identity, err := lookUp(authorized, offered); !errors.Is(err, ErrUnknown) || identity.Owner != "" {
			t.Errorf("key %d gave %+v, %v", i, identity, err)
		}
	}
}

func TestALoginOutlastsItsCertificatesValidity(t *testing.T) {
	key, _ := newKey(t, 1)
	authority := newSigner(t, 2)
	authorized, _ := open(t, writeFile(t, `cert-authority,owners="*" `+keyText(authority.PublicKey())))
	certificate := certify(t, key, authority, func(c *ssh.Certificate) { c.ValidBefore = uint64(time.Now().Unix()) + 3600 })
	identity, err := lookUp(authorized, certificate)
	check(t, err)
	later := authorized.View()
	later.now = later.now.Add(2 * time.Hour)
	check(t, later.Recheck(identity, office))
	if _, err := later.Lookup(certificate, office); err == nil {
		t.Error("an expired certificate logs in")
	}
}

func TestFromMatchesAddressesAsSSHDDoes(t *testing.T) {
	key, line := newKey(t, 1)
	authorized, _ := open(t, writeFile(t, `from="10.0.0.0/8,!10.9.*,192.0.2.?,2001:DB8::/32,::1" `+line))
	for address, want := range map[string]bool{
		"10.1.2.3": true, "::ffff:10.1.2.3": true, "10.9.0.1": false, "192.0.2.7": true, "192.0.2.70": false,
		"2001:db8::5": true, "2001:db9::5": false, "::1": true, "11.0.0.1": false,
	} {
		if _, err := authorized.View().Lookup(key, netip.MustParseAddr(address)); (err == nil) != want {
			t.Errorf("from %s: %v", address, err)
		}
	}
}

func TestAKRLRevokesWhatSSHKeygenSaysItDoes(t *testing.T) {
	testrig.Need(t, "ssh-keygen")
	authority, other, fallen := newSigner(t, 1), newSigner(t, 2), newSigner(t, 3)
	var offered []ssh.PublicKey
	for seed := range byte(4) {
		key, _ := newKey(t, 10+seed)
		offered = append(offered, key)
	}
	// Dense serials make a bitmap, a long run a range, and lone ones a list.
	spec := fmt.Sprintf("key: %s\nsha1: %s\nsha256: %s\nkey: %s\nid: lost\nserial: 1000-90000\nserial: 7000000\nserial: 9000000\n",
		keyText(offered[0]), keyText(offered[1]), keyText(offered[2]), keyText(fallen.PublicKey()))
	for serial := 3; serial < 100; serial += 3 {
		spec += fmt.Sprintf("serial: %d\n", serial)
	}
	for _, serial := range []uint64{0, 2, 3, 4, 66, 67, 99, 102, 999, 1000, 90000, 90001, 7000000, 7000001, 9000000} {
		offered = append(offered, certify(t, offered[3], authority, func(c *ssh.Certificate) { c.Serial = serial }))
	}
	for _, signer := range []ssh.Signer{authority, other, fallen} {
		offered = append(offered,
			certify(t, offered[3], signer, func(c *ssh.Certificate) { c.KeyId = "lost" }),
			certify(t, offered[3], signer, func(c *ssh.Certificate) { c.Serial = 3 }),
			certify(t, offered[0], signer, func(*ssh.Certificate) {}))
	}
	path := filepath.Join(t.TempDir(), "krl")
	keygen(t, "-k", "-f", path, "-s", writeFile(t, keyText(authority.PublicKey())), writeFile(t, spec))
	data, err := os.ReadFile(path)
	check(t, err)
	list, err := parseRevoked(data)
	check(t, err)

	query := []string{"-Q", "-f", path}
	for _, key := range offered {
		query = append(query, writeFile(t, keyText(key)))
	}
	out, _ := exec.CommandContext(t.Context(), "ssh-keygen", query...).Output() // it fails if any is revoked
	verdicts := strings.Split(strings.TrimSpace(string(out)), "\n")
	if len(verdicts) != len(offered) || strings.Count(string(out), "REVOKED") != 17 {
		t.Fatalf("ssh-keygen says %s", out)
	}
	for i, key := range offered {
		if list.has(key) != strings.HasSuffix(verdicts[i], "REVOKED") {
			t.Errorf("key %d is %s", i, verdicts[i])
		}
	}
	whole := 0
	for size := len(krlMagic); size < len(data); size++ {
		if _, err := parseRevoked(data[:size]); err == nil {
			whole++
		}
	}
	if whole != 4 {
		t.Errorf("%d cuts of the KRL pass for whole; only those in front of its 4 sections can", whole)
	}
}

func TestADamagedListOfRevokedKeysStopsLoginsAndEndsNone(t *testing.T) {
	kept, keptLine := newKey(t, 1)
	byKey, keyLine := newKey(t, 2)
	byHash, hashLine := newKey(t, 3)
	authorized, log := open(t, writeFile(t, `owner="a" `+keptLine+"\n"+keyLine+"\n"+hashLine))
	path := writeFile(t, "# lost\n"+`owner="b" `+keyLine+"\n"+ssh.FingerprintSHA256(byHash)+" laptop\n")
	check(t, authorized.UseRevoked(func() string { return path }))
	for _, key := range []ssh.PublicKey{byKey, byHash} {
		if _, err := lookUp(authorized, key); !errors.Is(err, errRevoked) {
			t.Errorf("a revoked key gave %v", err)
		}
	}
	identity, err := lookUp(authorized, kept)
	check(t, err)

	check(t, os.WriteFile(path, []byte("\n"+keyLine[:40]), 0o600))
	wantOwner(t, authorized, kept, "")
	check(t, authorized.View().Recheck(identity, office))
	if !strings.Contains(log.String(), "line 2") || CheckRevoked(path) == nil {
		t.Errorf("log: %s", log)
	}
}

func TestTheHostCertificateIsFollowedWhileItIsValid(t *testing.T) {
	host, authority := newSigner(t, 1), newSigner(t, 2)
	text := func(key ssh.PublicKey, kind uint32, end uint64) string {
		return keyText(certify(t, key, authority, func(c *ssh.Certificate) { c.CertType, c.ValidBefore = kind, end }))
	}
	quiet := slog.New(slog.DiscardHandler)
	for content, want := range map[string]string{
		keyText(host.PublicKey()):                                       "not a certificate",
		text(host.PublicKey(), ssh.UserCert, ssh.CertTimeInfinity):      "a user's",
		text(authority.PublicKey(), ssh.HostCert, ssh.CertTimeInfinity): "another key",
	} {
		if err := NewHostCertificate(writeFile(t, content), host, quiet).Check(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	path := writeFile(t, text(host.PublicKey(), ssh.HostCert, 1))
	followed := NewHostCertificate(path, host, quiet)
	if followed.Signer() != nil {
		t.Error("an expired certificate is offered")
	}
	check(t, os.WriteFile(path, []byte(text(host.PublicKey(), ssh.HostCert, ssh.CertTimeInfinity)), 0o600))
	if followed.Signer() == nil {
		t.Error("a renewed certificate is not offered")
	}
}
