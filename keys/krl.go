package keys

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"golang.org/x/crypto/ssh"
)

// The format of a key revocation list, as in OpenSSH's PROTOCOL.krl.
const (
	krlMagic   = "SSHKRL\n\x00"
	krlVersion = 1

	krlCertificates = 1
	krlKeys         = 2
	krlSHA1         = 3
	krlSignature    = 4
	krlSHA256       = 5
	krlExtension    = 255

	krlSerialList           = 0x20
	krlSerialRange          = 0x21
	krlSerialBitmap         = 0x22
	krlKeyIDs               = 0x23
	krlCertificateExtension = 0x39
)

// revokedCertificates is the certificates of one authority, or with none of any, that a KRL revokes.
type revokedCertificates struct {
	authority []byte
	ids       map[string]bool
	serials   map[uint64]bool
	spans     []serialSpan
}

// serialSpan is the serials from first to last: all, or those whose bit is set.
type serialSpan struct {
	first, last uint64
	bits        *big.Int
}

func (r revokedCertificates) has(c *ssh.Certificate) bool {
	if len(r.authority) > 0 && !bytes.Equal(r.authority, c.SignatureKey.Marshal()) {
		return false
	}
	// 0 is the serial of a certificate that was given none.
	return r.ids[c.KeyId] || c.Serial != 0 && (r.serials[c.Serial] || slices.ContainsFunc(r.spans, func(s serialSpan) bool {
		return s.first <= c.Serial && c.Serial <= s.last && (s.bits == nil || s.bits.Bit(int(c.Serial-s.first)) == 1)
	}))
}

// krlReader reads SSH's wire types. After the first failure it has no more, and gives zeros.
type krlReader struct {
	rest []byte
	err  *error
}

func (k *krlReader) fail(err error) {
	if *k.err == nil {
		*k.err = err
	}
}

func (k *krlReader) more() bool { return len(k.rest) > 0 && *k.err == nil }

func (k *krlReader) take(n uint64) []byte {
	if n > uint64(len(k.rest)) {
		k.fail(errors.New("the KRL is cut short or damaged"))
		return nil
	}
	taken := k.rest[:n]
	k.rest = k.rest[n:]
	return taken
}

func (k *krlReader) number(size uint64) uint64 {
	var wide [8]byte
	copy(wide[8-size:], k.take(size))
	return binary.BigEndian.Uint64(wide[:])
}

func (k *krlReader) text() []byte { return k.take(k.number(4)) }

func (k *krlReader) section() (kind uint64, body *krlReader) {
	return k.number(1), &krlReader{k.text(), k.err}
}

func (k *krlReader) skipExtension() {
	if name := k.text(); k.number(1) != 0 {
		k.fail(fmt.Errorf("the KRL needs the extension %.60q, which the gateway does not know", name))
	}
}

func (r *revocations) readKRL(data []byte) (err error) {
	k := &krlReader{data, &err}
	if version := k.number(4); version != krlVersion {
		k.fail(fmt.Errorf("the KRL has the unknown format %d", version))
	}
	k.take(3 * 8) // its own version, date and flags
	k.text()      // reserved
	k.text()      // comment
	revoke := func(hash []byte) { r.keys["SHA256:"+base64.RawStdEncoding.EncodeToString(hash)] = true }
	for k.more() {
		switch kind, body := k.section(); kind {
		case krlCertificates:
			r.certificates = append(r.certificates, readCertificates(body))
		case krlKeys:
			for body.more() {
				hash := sha256.Sum256(body.text())
				revoke(hash[:])
			}
		case krlSHA256:
			for body.more() {
				revoke(body.text())
			}
		case krlSHA1:
			for body.more() {
				r.oldHashes[string(body.text())] = true
			}
		case krlSignature: // the file is trusted for where it is
			k.text()
		case krlExtension:
			body.skipExtension()
		default:
			k.fail(fmt.Errorf("the KRL has a section of the unknown type %d", kind))
		}
	}
	return err
}

func readCertificates(k *krlReader) revokedCertificates {
	r := revokedCertificates{authority: k.text(), ids: map[string]bool{}, serials: map[uint64]bool{}}
	k.text() // reserved
	for k.more() {
		switch kind, body := k.section(); kind {
		case krlSerialList:
			for body.more() {
				r.serials[body.number(8)] = true
			}
		case krlSerialRange:
			r.spans = append(r.spans, serialSpan{first: body.number(8), last: body.number(8)})
		case krlSerialBitmap:
			first, bits := body.number(8), new(big.Int).SetBytes(body.text())
			if bits.BitLen() > 0 {
				r.spans = append(r.spans, serialSpan{first, first + uint64(bits.BitLen()-1), bits})
			}
		case krlKeyIDs:
			for body.more() {
				r.ids[string(body.text())] = true
			}
		case krlCertificateExtension:
			body.skipExtension()
		default:
			k.fail(fmt.Errorf("the KRL revokes certificates in the unknown way %d", kind))
		}
	}
	return r
}
