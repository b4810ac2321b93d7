package gateway

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"

	"devgate/devbox"
	"devgate/keys"
)

// login is who is connected, and where they land.
type login struct {
	identity keys.Identity
	key      ssh.PublicKey
	// agent means that the login name asks for the gateway's commands.
	agent  bool
	thread string
}

// loginKey is the key of a login in ssh.Permissions.
type loginKey struct{}

func (l login) ref() devbox.Ref { return devbox.Ref{Owner: l.identity.Owner, Thread: l.thread} }

// newLogin reads what was proved. The thread may break the rule: the user is let in to be told so.
func newLogin(client *ssh.ServerConn) login {
	l, _ := client.Permissions.ExtraData[loginKey{}].(login)
	if l.thread, l.agent = strings.CutPrefix(client.User(), "agent+"); client.User() == "agent" {
		l.thread, l.agent = devbox.DefaultThread, true
	}
	return l
}

func (c *conn) sshConfig() *ssh.ServerConfig {
	return &ssh.ServerConfig{
		// The library's defaults include SHA-1.
		Config: ssh.Config{
			KeyExchanges: []string{
				ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeCurve25519,
				ssh.KeyExchangeECDHP256, ssh.KeyExchangeECDHP384, ssh.KeyExchangeECDHP521,
			},
			Ciphers: []string{
				ssh.CipherAES128GCM, ssh.CipherAES256GCM, ssh.CipherChaCha20Poly1305, ssh.CipherAES128CTR, ssh.CipherAES256CTR,
			},
			MACs: []string{ssh.HMACSHA256ETM, ssh.HMACSHA512ETM, ssh.HMACSHA256, ssh.HMACSHA512},
		},
		PublicKeyAuthAlgorithms: ssh.SupportedAlgorithms().PublicKeyAuths,
		// An agent offers every key that it holds, and sshd's six tries lock out those who hold many.
		MaxAuthTries:              32,
		VerifiedPublicKeyCallback: c.admit,
	}
}

func (c *conn) knows(key ssh.PublicKey) bool {
	_, known := c.server.config.Keys.Lookup(key)
	if !known {
		c.offered.Store(new(ssh.FingerprintSHA256(key)))
	}
	return known
}

// admit runs once the client has proved that it holds key.
func (c *conn) admit(client ssh.ConnMetadata, key ssh.PublicKey, _ *ssh.Permissions, _ string) (*ssh.Permissions, error) {
	identity, known := c.server.config.Keys.Lookup(key)
	if !known {
		return nil, errors.New("the key is not authorized")
	}
	c.socket.loggedIn.Store(true)
	c.log.Info("login", "owner", identity.Owner, "as", fmt.Sprintf("%.140s", client.User()),
		"from", client.RemoteAddr(), "key", identity.Fingerprint)
	return &ssh.Permissions{ExtraData: map[any]any{loginKey{}: login{identity: identity, key: key}}}, nil
}

// authorize is the one check of every command, subsystem, session and forward.
func (c *conn) authorize(act keys.Act) error {
	// A connection can last for weeks, so its key is looked up again.
	now, known := c.server.config.Keys.Lookup(c.login.key)
	if !known || now.Owner != c.login.identity.Owner || now.Admin != c.login.identity.Admin {
		c.log.Info("refused: the key was removed or changed", "action", act.Name, "key", c.login.identity.Fingerprint)
		return errors.New("your key was removed or changed since you connected; log in again")
	}
	return c.login.identity.Permit(act)
}
