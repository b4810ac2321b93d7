package keys

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"devgate/internal/atomicfile"
)

// HostKey returns the ed25519 key at path, which it makes on first use. A damaged file is an error and is
// never replaced, since clients have pinned the key. It keeps the public half in path.pub.
func HostKey(path string) (ssh.Signer, error) {
	const comment = "devgate host key"
	signer, err := lastingKey(path, comment)
	if err != nil {
		return nil, fmt.Errorf("host key %s: %w", path, err)
	}
	// It is only for signing a certificate, so a full disk must not stop the start.
	_ = writePublic(path, signer, comment)
	return signer, nil
}

// ClientKey is like HostKey for a key that the ssh client uses as its IdentityFile. It keeps the public half
// in path.pub.
func ClientKey(path string) (ssh.PublicKey, error) {
	const comment = "devgate client key"
	signer, err := lastingKey(path, comment)
	if err == nil {
		err = makePrivate(path)
	}
	if err == nil {
		err = writePublic(path, signer, comment)
	}
	if err != nil {
		return nil, fmt.Errorf("client key %s: %w", path, err)
	}
	return signer.PublicKey(), nil
}

func lastingKey(path, comment string) (ssh.Signer, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := generate(path, comment); err != nil {
			return nil, err
		}
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	return parseOwn(data)
}

// ReadOwn returns the host key or the client key, and makes none. Its error matches fs.ErrNotExist if there is none.
func ReadOwn(path string) (ssh.Signer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	signer, err := parseOwn(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return signer, nil
}

func parseOwn(data []byte) (ssh.Signer, error) {
	signer, err := ssh.ParsePrivateKey(data)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, errors.New("it has a passphrase; remove that with ssh-keygen -p")
	}
	if err != nil {
		return nil, fmt.Errorf("the file is damaged (%w); restore it from a backup, or delete it to get a new key", err)
	}
	if kind := signer.PublicKey().Type(); kind != ssh.KeyAlgoED25519 {
		return nil, fmt.Errorf("it is an %s key; put an ed25519 key there, or move it away to get a new key", kind)
	}
	return signer, nil
}

func generate(path, comment string) error {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(private, comment)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.WriteIfAbsent(path, bytes.NewReader(pem.EncodeToMemory(block)), 0o600)
}

// makePrivate repairs the mode of a copied key: ssh ignores one that others can read.
func makePrivate(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm()&0o077 == 0 {
		return err
	}
	return os.Chmod(path, 0o600)
}

func writePublic(private string, key ssh.Signer, comment string) error {
	path, line := private+".pub", []byte(keyText(key.PublicKey())+" "+comment+"\n")
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, line) {
		return nil
	}
	return atomicfile.Write(path, bytes.NewReader(line), 0o600)
}
