package e2e

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"devgate/internal/testing/testrig"
)

// A securityKey signs as a FIDO token does (OpenSSH's PROTOCOL.u2f), with the flags that it is given.
type securityKey struct {
	public ssh.PublicKey
	sign   func(message []byte) []byte
	flags  byte
}

const touched, pinGiven = 0x01, 0x04

func newSecurityKey(t *testing.T, kind string, flags byte) *securityKey {
	k := &securityKey{flags: flags}
	var wire []byte
	if kind == ssh.KeyAlgoSKED25519 {
		public, private, err := ed25519.GenerateKey(nil)
		must(t, err)
		wire = ssh.Marshal(struct{ Kind, Key, Application string }{kind, string(public), "ssh:"})
		k.sign = func(message []byte) []byte { return ed25519.Sign(private, message) }
	} else {
		private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(t, err)
		point, err := private.PublicKey.Bytes()
		must(t, err)
		wire = ssh.Marshal(struct{ Kind, Curve, Key, Application string }{kind, "nistp256", string(point), "ssh:"})
		k.sign = func(message []byte) []byte {
			digest := sha256.Sum256(message)
			r, s, err := ecdsa.Sign(rand.Reader, private, digest[:])
			must(t, err)
			return ssh.Marshal(struct{ R, S *big.Int }{r, s})
		}
	}
	var err error
	k.public, err = ssh.ParsePublicKey(wire)
	must(t, err)
	return k
}

func (k *securityKey) PublicKey() ssh.PublicKey { return k.public }

func (k *securityKey) Sign(_ io.Reader, data []byte) (*ssh.Signature, error) {
	application, digest := sha256.Sum256([]byte("ssh:")), sha256.Sum256(data)
	rest := binary.BigEndian.AppendUint32([]byte{k.flags}, 1)
	return &ssh.Signature{Format: k.public.Type(), Blob: k.sign(slices.Concat(application[:], rest, digest[:])), Rest: rest}, nil
}

func TestKeyOptionsWorkAsWithSSHD(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal)
	sshd := testrig.StartMachine(t, "AuthorizedKeysFile "+g.path("sshd_keys"), "PermitUserEnvironment yes", "Subsystem sftp internal-sftp")
	port, otherPort := freePort(), freePort()
	plain, authority := g.signer(stranger), g.signer(bob)
	certified := func(key ssh.Signer, critical map[string]string, extensions ...string) ssh.Signer {
		c := &ssh.Certificate{Key: key.PublicKey(), CertType: ssh.UserCert, ValidPrincipals: []string{"dev"}, ValidBefore: ssh.CertTimeInfinity}
		c.CriticalOptions, c.Extensions = critical, map[string]string{}
		for _, extension := range extensions {
			c.Extensions[extension] = ""
		}
		must(t, c.SignCert(rand.Reader, authority))
		signer, err := ssh.NewCertSigner(c, key)
		must(t, err)
		return signer
	}
	// observe describes what a key gets.
	observe := func(address, login, dir string, signer ssh.Signer) string {
		l, err := connect(t, address, login, signer)
		if err != nil {
			return "no login"
		}
		defer l.Close()
		got := l.do(`echo "asked $A"`)
		return fmt.Sprintf("%q %d sftp=%v pty=%v open=%v,%v,%v listen=%v,%v,%v,%v", strings.TrimPrefix(got.stdout, "This service allows sftp connections only.\n"),
			got.status, l.answers("sftp", "\x00\x00\x00\x05\x01\x00\x00\x00\x03"), l.grants("pty-req", ptyRequest),
			l.opensTCP("127.0.0.1", port), l.opensTCP("localhost", port), l.opensTCP("127.0.0.1", otherPort),
			l.listensTCP("localhost", port), l.listensTCP("127.0.0.1", port), l.listensTCP("localhost", otherPort),
			l.listensOnSocket(fmt.Sprint(dir, "/s", freePort())))
	}
	const ca = `cert-authority,principals="dev"`
	logins := 0
	for _, row := range []struct {
		options string
		signer  ssh.Signer
	}{
		{`restrict`, plain}, {`pty,restrict`, plain}, {`restrict,PTY,port-forwarding`, plain}, {`no-pty,no-port-forwarding`, plain},
		{`command="echo \"<$SSH_ORIGINAL_COMMAND>\"; exit 3"`, plain}, {`command=""`, plain}, {`command="internal-sftp"`, plain},
		{`environment="A=1 2",environment="A=3"`, plain},
		{`expiry-time="20200101"`, plain}, {`expiry-time="203701011200Z"`, plain}, {`expiry-time="20200101",expiry-time="20370101"`, plain},
		{fmt.Sprintf(`permitopen="127.0.0.1:%d"`, port), plain}, {fmt.Sprintf(`permitopen="localhost:*",permitopen="*:%d"`, otherPort), plain},
		{fmt.Sprintf(`permitlisten="%d"`, port), plain}, {`permitlisten="local*:*"`, plain}, {`restrict,permitopen="*:*"`, plain},
		{`principals="dev"`, plain}, {`verify-required`, plain},

		{ca, certified(plain, nil)}, {ca + ",no-pty", certified(plain, nil, "permit-pty", "permit-port-forwarding")},
		{`cert-authority,principals="ops"`, certified(plain, nil)}, {ca, certified(plain, map[string]string{"new": "x"})},
		{ca, certified(plain, map[string]string{"force-command": "echo certified"}, "permit-pty")},
		{ca + `,command="true"`, certified(plain, map[string]string{"force-command": "false"})},

		{`pty`, newSecurityKey(t, ssh.KeyAlgoSKED25519, touched)}, {`pty`, newSecurityKey(t, ssh.KeyAlgoSKECDSA256, touched)},
		{`pty`, newSecurityKey(t, ssh.KeyAlgoSKED25519, pinGiven)}, {`no-touch-required`, newSecurityKey(t, ssh.KeyAlgoSKECDSA256, 0)},
		{`verify-required`, newSecurityKey(t, ssh.KeyAlgoSKED25519, touched)},
		{ca, certified(newSecurityKey(t, ssh.KeyAlgoSKED25519, touched), map[string]string{"verify-required": ""})},
		{ca, certified(newSecurityKey(t, ssh.KeyAlgoSKED25519, 0), nil, "no-touch-required")},
		{ca + ",no-touch-required", certified(newSecurityKey(t, ssh.KeyAlgoSKED25519, 0), nil)},
		{ca + ",no-touch-required", certified(newSecurityKey(t, ssh.KeyAlgoSKED25519, 0), nil, "no-touch-required")},
	} {
		key := row.signer.PublicKey()
		if c, ok := key.(*ssh.Certificate); ok {
			key = c.SignatureKey
		}
		line := row.options + " " + string(ssh.MarshalAuthorizedKey(key))
		writeFile(t, g.path("sshd_keys"), line)
		writeFile(t, g.path("authorized_keys"), `owner="alice",`+line)
		want, got := observe(sshd.Address, sshd.User, sshd.Home, row.signer), observe(loopback(g.port), "main", "/tmp", row.signer)
		if got != want {
			t.Errorf("%s with %s:\nsshd    %s\ndevgate %s", row.options, row.signer.PublicKey().Type(), want, got)
		}
		if want != "no login" {
			logins++
		}
	}
	if logins != 22 {
		t.Errorf("sshd let in %d of the keys", logins)
	}
}
