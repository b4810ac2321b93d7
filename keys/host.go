package keys

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// HostCertificate follows the file of a certificate for the host key, so that a renewal needs no restart.
// It is safe for concurrent use.
type HostCertificate struct {
	mu   sync.Mutex
	file followed[ssh.Signer]
	log  *slog.Logger
	// expired is the last certificate that was logged as that.
	expired ssh.Signer
}

// NewHostCertificate follows path, which is empty for no certificate.
func NewHostCertificate(path string, hostKey ssh.Signer, log *slog.Logger) *HostCertificate {
	return &HostCertificate{log: log, file: followed[ssh.Signer]{
		path:  path,
		parse: func(data []byte) (ssh.Signer, error) { return parseHostCertificate(data, hostKey) },
		complain: func(err error) {
			log.Error("cannot read the host certificate; the last one stays", "file", path, "error", err)
		},
	}}
}

func parseHostCertificate(data []byte, hostKey ssh.Signer) (ssh.Signer, error) {
	key, _, _, _, _ := ssh.ParseAuthorizedKey(data) // nil for what is no key
	switch c, ok := key.(*ssh.Certificate); {
	case !ok:
		return nil, errors.New("it is not a certificate")
	case c.CertType != ssh.HostCert:
		return nil, errors.New("it is a user's certificate")
	case !bytes.Equal(c.Key.Marshal(), hostKey.PublicKey().Marshal()):
		return nil, errors.New("it is for another key than the gateway's")
	default:
		return ssh.NewCertSigner(c, hostKey)
	}
}

// Check returns why the file is no certificate for the host key, or nil.
func (h *HostCertificate) Check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.file.path == "" {
		return nil
	}
	if err := h.file.refresh(); err != nil {
		return fmt.Errorf("host_certificate %s: %w", h.file.path, err)
	}
	return nil
}

// Signer returns the host key with its certificate, or nil if there is none that is still valid.
func (h *HostCertificate) Signer() ssh.Signer {
	if h.file.path == "" {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	signer, _ := h.file.current() // logged, and the last good one serves
	if signer == nil {
		return nil
	}
	if c, _ := signer.PublicKey().(*ssh.Certificate); uint64(time.Now().Unix()) < c.ValidBefore {
		return signer
	}
	if h.expired != signer {
		h.expired = signer
		h.log.Error("the host certificate has expired, so clients get the plain host key; sign a new one", "file", h.file.path)
	}
	return nil
}
