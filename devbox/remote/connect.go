package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"devgate/internal/await"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/text"
)

const (
	loginTimeout = 30 * time.Second
	// setupTimeout includes copying the guest over a slow line.
	setupTimeout = 10 * time.Minute
	// redialPause keeps hundreds of boxes from knocking all the time at a machine that is down.
	redialPause = time.Second
)

// An attempt is one connection, which all who need it wait for. The other fields are set before done is closed.
type attempt struct {
	done  chan struct{}
	link  *wire.Link
	err   error
	ended time.Time
}

func (a *attempt) isSpent() bool { return await.IsOver(a.done) && (a.err != nil || !a.link.Alive()) }

// link returns the link to the machine, and connects if there is none. The link's own keepalives find a dead
// connection. An attempt outlasts an impatient caller, so that the next one finds it further on.
func (b *Backend) link(ctx context.Context) (*wire.Link, error) {
	b.mu.Lock()
	if previous := b.latest; previous == nil || previous.isSpent() {
		b.latest = &attempt{done: make(chan struct{})}
		go b.try(b.latest, previous)
	}
	current := b.latest
	b.mu.Unlock()
	select {
	case <-current.done:
		return current.link, current.err
	case <-ctx.Done():
		return nil, fmt.Errorf("%s has not answered yet; try again (%w)", b.address(), context.Cause(ctx))
	}
}

func (b *Backend) try(a, previous *attempt) {
	defer close(a.done)
	if previous != nil {
		await.For(b.ctx.Done(), redialPause-time.Since(previous.ended))
	}
	a.link, a.err = b.connect()
	a.ended = time.Now()
}

func (b *Backend) connect() (*wire.Link, error) {
	ctx, cancel := context.WithTimeoutCause(b.ctx, setupTimeout, errors.New("it stopped answering"))
	defer cancel()
	client, err := b.logIn(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	link, err := b.startHost(ctx, client)
	if err != nil {
		_ = client.Close()
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}
	return link, b.explain(err)
}

func (b *Backend) address() string {
	address := b.config.Settings.Address
	if _, _, err := net.SplitHostPort(address); err != nil {
		return net.JoinHostPort(address, "22")
	}
	return address
}

// logIn reads its files each time, so that mending one needs no restart.
func (b *Backend) logIn(ctx context.Context) (*ssh.Client, error) {
	settings, address := b.config.Settings, b.address()
	identity, err := readIdentity(settings.IdentityFile)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s, the identity_file of backend %s: %w", settings.IdentityFile, b.config.Name, err)
	}
	known, err := readKnownHosts(settings.KnownHosts, address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s (%w); check the address of backend %s, and that sshd runs there", address, err, b.config.Name)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	login, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User: settings.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(identity)},
		HostKeyCallback: known.check, HostKeyAlgorithms: known.algorithms(),
	})
	if refusal, ok := errors.AsType[hostKeyError](err); ok {
		return nil, refusal
	}
	switch {
	case err == nil:
		return ssh.NewClient(login, channels, requests), nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s does not answer; check the address of backend %s, and that sshd runs there", address, b.config.Name)
	case strings.Contains(err.Error(), "unable to authenticate"):
		return nil, fmt.Errorf("%s does not let %s in with the key %s; add its public key to that user's authorized_keys",
			address, settings.User, settings.IdentityFile)
	}
	return nil, fmt.Errorf("cannot log in to %s (%s); check the address of backend %s, and sshd's log there",
		address, printable.Line(err.Error()), b.config.Name)
}

func readIdentity(path string) (ssh.Signer, error) {
	pem, err := text.ReadFile(path, 1)
	if err != nil {
		return nil, fmt.Errorf("%w; name a private key that the gateway can read", err)
	}
	signer, err := ssh.ParsePrivateKey([]byte(text.WithLF(pem)))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, errors.New("it has a passphrase; make a key for the gateway alone, with ssh-keygen -t ed25519 -N ''")
	}
	if err != nil {
		return nil, fmt.Errorf("%w; name a private key, not its .pub file", err)
	}
	return signer, nil
}
