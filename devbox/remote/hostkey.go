package remote

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"devgate/internal/printable"
)

// knownHosts is what a known_hosts file says about one machine.
type knownHosts struct {
	file, address string
	verify        ssh.HostKeyCallback
	// keys are those on the machine's lines. certified means that one of them is an authority's.
	keys      []knownhosts.KnownKey
	certified bool
}

// hostKeyError says why a machine is not trusted.
type hostKeyError struct{ error }

func readKnownHosts(file, address string) (*knownHosts, error) {
	k := &knownHosts{file: file, address: address}
	var err error
	if k.verify, err = knownhosts.New(file); errors.Is(err, fs.ErrNotExist) {
		k.verify, err = knownhosts.New()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the host keys in %s (%s); it must be plain text, as ssh-keyscan writes it", file, printable.Line(err.Error()))
	}
	// The library lists a machine's keys only when it refuses another.
	if refusal, ok := errors.AsType[*knownhosts.KeyError](k.verify(address, &net.TCPAddr{}, noKey{})); ok {
		k.keys = refusal.Want
	}
	text, _ := os.ReadFile(file)
	lines := strings.Split(string(text), "\n")
	k.certified = slices.ContainsFunc(k.keys, func(key knownhosts.KnownKey) bool {
		return key.Line <= len(lines) && strings.HasPrefix(strings.TrimSpace(lines[key.Line-1]), "@cert-authority")
	})
	return k, nil
}

type noKey struct{ ssh.PublicKey }

func (noKey) Marshal() []byte { return nil }
func (noKey) Type() string    { return "none" }

// algorithms puts first the kinds of key that can be checked, since a machine has several and shows only one.
func (k *knownHosts) algorithms() []string {
	rank := func(algorithm string) int {
		kind := algorithm
		if strings.HasPrefix(algorithm, "rsa-sha2-") {
			kind = ssh.KeyAlgoRSA
		}
		switch certificate := strings.Contains(algorithm, "-cert-"); {
		case certificate && k.certified:
			return 0
		case certificate:
			return 4
		case slices.ContainsFunc(k.keys, func(known knownhosts.KnownKey) bool { return known.Key.Type() == kind }):
			return 1
		case algorithm == ssh.KeyAlgoED25519:
			return 2
		}
		return 3
	}
	algorithms := ssh.SupportedAlgorithms().HostKeys
	slices.SortStableFunc(algorithms, func(a, b string) int { return rank(a) - rank(b) })
	return algorithms
}

// check is an ssh.HostKeyCallback. It never learns a key.
func (k *knownHosts) check(address string, remote net.Addr, key ssh.PublicKey) error {
	err := k.verify(address, remote, key)
	if err == nil {
		return nil
	}
	_, mismatch := errors.AsType[*knownhosts.KeyError](err)
	shown := key.Type() + " " + ssh.FingerprintSHA256(key)
	host, port, _ := net.SplitHostPort(k.address)
	fix := fmt.Sprintf("add the output of `ssh-keyscan -p %s %s` to %s", port, host, k.file)
	switch {
	case !mismatch:
		err = fmt.Errorf("the host key of %s is refused (%s); give the machine a valid one, or correct %s", k.address, printable.Line(err.Error()), k.file)
	case len(k.keys) == 0:
		err = fmt.Errorf("the host key of %s is unknown; if that machine's key is %s, %s", k.address, shown, fix)
	default:
		err = fmt.Errorf("the host key of %s is not the one in %s:%d, so another machine may be posing as it; "+
			"if its key has changed to %s, remove that line and %s", k.address, k.file, k.keys[0].Line, shown, fix)
	}
	return hostKeyError{err}
}
