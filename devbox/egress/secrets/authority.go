package secrets

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

const (
	day = 24 * time.Hour
	// A box keeps the authority's certificate for as long as it runs, so that one must outlast any gateway.
	authorityLife = 30 * 365 * day
	hostLife      = 7 * day
)

// authority signs certificates that only this gateway's boxes trust.
type authority struct {
	root    tls.Certificate
	hostKey *ecdsa.PrivateKey
}

func openAuthority(path string) (*authority, error) {
	content, err := readOrMake(path, newAuthority)
	if err != nil {
		return nil, err
	}
	a := &authority{}
	if a.root, err = tls.X509KeyPair(content, content); err != nil {
		return nil, fmt.Errorf("%s is damaged; delete it, and stop the running boxes, so that they take a new one", path)
	}
	a.hostKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return a, err
}

func newAuthority() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "devgate proxy " + rand.Text()[:8]}, NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return append(certificatePEM(certificate), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...), err
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Authority returns the certificate that boxes must trust, as PEM.
func (a *authority) Authority() string { return string(certificatePEM(a.root.Certificate[0])) }

// Certificate returns a new certificate for a name or an address. That costs less than the handshake that it is for.
func (a *authority) Certificate(host string) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"devgate proxy"}}, NotBefore: time.Now().Add(-day), NotAfter: time.Now().Add(hostLife),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, a.root.Leaf, a.hostKey.Public(), a.root.PrivateKey)
	return &tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: a.hostKey}, err
}
