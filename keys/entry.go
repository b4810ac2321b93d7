package keys

import (
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"

	"devgate/internal/text"
)

const (
	maxLineKiB = 64
	maxComment = 256
	minRSABits = 2048
)

// entry is one key of a file, or the reason why a line is none. No reason repeats the line: it may be a secret.
type entry struct {
	line    int
	options []option
	key     ssh.PublicKey
	comment string
	err     error
}

var (
	errNoKey   = errors.New(`this line is not a public key; paste the one line of a .pub file, which starts like "ssh-ed25519 AAAA"`)
	errDamaged = errors.New("the key is cut short, damaged or wrapped over several lines; paste the .pub file again, as one line")

	keyType   = regexp.MustCompile(`^(ssh|ecdsa|sk|rsa)-\S+(\s|$)`)
	keyInLine = regexp.MustCompile(`(ssh|ecdsa|sk)-[a-z0-9@.-]+\s+AAAA`)
)

// parseLine reads "[options] type base64 [comment]". ssh.ParseAuthorizedKey would not say what is wrong.
func parseLine(line string) entry {
	if len(line) > maxLineKiB<<10 {
		return entry{err: fmt.Errorf("the line is longer than the limit of %d KiB", maxLineKiB)}
	}
	e := splitLine(line)
	switch {
	case e.err == nil:
	case strings.Contains(line, "\x00"):
		e.err = errors.New("this line is UTF-16 without a byte-order mark, as PowerShell's >> adds it to a file; paste it again and save as UTF-8")
	case strings.Contains(line, "\x1b"):
		e.err = errors.New("the line has a terminal's colour codes; paste it again from the .pub file")
	case strings.ContainsAny(line, text.CurlyQuotes):
		e.err = errors.New(`the line has curly quotes; write straight ones (")`)
	case strings.ContainsAny(line, text.OddSpaces):
		e.err = errors.New("the line has a no-break or invisible space, as pasted text often does; retype it with plain spaces")
	}
	return e
}

func splitLine(line string) (e entry) {
	if !keyType.MatchString(line) {
		if !keyInLine.MatchString(line) && !startsWithOption(line) {
			if strings.HasPrefix(line, "AAAA") {
				return entry{err: errors.New(`the key's type is missing; paste the whole line, which starts like "ssh-ed25519 AAAA"`)}
			}
			return entry{err: errNoKey}
		}
		if e.options, line, e.err = cutOptions(line); e.err != nil {
			return e
		}
		if !keyType.MatchString(line) {
			return entry{err: errors.New("no key follows the options; write them with commas and no spaces, then the key, on one line")}
		}
	}
	kind, line := cutWord(line)
	encoded, comment := cutWord(line)
	e.comment = comment
	switch e.key, e.err = decodeKey(encoded); {
	case e.err != nil:
	case e.key.Type() != kind:
		e.err = fmt.Errorf("the key is of type %s, but the line names another; paste the .pub file again", e.key.Type())
	case keyInLine.MatchString(comment):
		e.err = errors.New("two keys are on this line; put a line break between them")
	case startsWithOption(comment) && strings.Contains(comment, `="`):
		e.err = errors.New("options after the key would only be a comment; move them in front of it")
	}
	return e
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}

func decodeKey(encoded string) (ssh.PublicKey, error) {
	wire, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, errDamaged
	}
	key, err := ssh.ParsePublicKey(wire)
	if err != nil {
		var header struct {
			Type string
			Rest []byte `ssh:"rest"`
		}
		if ssh.Unmarshal(wire, &header) == nil && header.Type == dsaType {
			return nil, errDSA
		}
		return nil, errDamaged
	}
	return key, nil
}

const (
	dsaType = "ssh-dss"
	fixWeak = "make a new key with ssh-keygen -t ed25519"
)

var errDSA = errors.New("DSA keys are too weak; " + fixWeak)

func checkKey(key ssh.PublicKey) error {
	if _, ok := key.(*ssh.Certificate); ok {
		return errors.New("this is a certificate; list its authority's public key with cert-authority, or the plain public key")
	}
	if key.Type() == dsaType {
		return errDSA
	}
	if plain, ok := key.(ssh.CryptoPublicKey); ok {
		if public, ok := plain.CryptoPublicKey().(*rsa.PublicKey); ok && public.N.BitLen() < minRSABits {
			return fmt.Errorf("an RSA key of %d bits is too weak, the least is %d; %s", public.N.BitLen(), minRSABits, fixWeak)
		}
	}
	return nil
}

// printable makes a comment safe for terminals and logs.
func printable(comment string) string {
	comment = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, comment)
	// The copy lets go of the file's text.
	return strings.Clone(strings.TrimSpace(strings.ToValidUTF8(comment[:min(len(comment), maxComment)], "")))
}
