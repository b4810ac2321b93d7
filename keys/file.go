package keys

import (
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/crypto/ssh"

	"devgate/internal/text"
)

// maxLogged bounds the log when the file is not a key file at all.
const maxLogged = 100

// keySet is the lines of a file, by their keys' fingerprints. It is never changed once it has been built.
type keySet struct {
	plain map[string]grant
	// An authority may have several lines, for several sets of principals.
	authorities map[string][]grant
	// mentioned also has the keys of refused lines.
	mentioned map[string]bool
}

// followKeys follows a file of public keys. operator marks a .pub file: it has no options, and its keys are the operator's.
func followKeys(path string, operator bool, log *slog.Logger) *followed[keySet] {
	log = log.With("file", path)
	return &followed[keySet]{
		path:  path,
		parse: func(data []byte) (keySet, error) { return loadKeys(decode(data), operator, log), nil },
		complain: func(err error) {
			log.Error("cannot read a key file; its keys cannot log in until it is back", "error", err)
		},
	}
}

func loadKeys(text string, operator bool, log *slog.Logger) keySet {
	set := keySet{plain: map[string]grant{}, authorities: map[string][]grant{}, mentioned: map[string]bool{}}
	refused := 0
	for e := range entries(text) {
		if e.key != nil {
			set.mentioned[ssh.FingerprintSHA256(e.key)] = true
		}
		if e.err == nil {
			e.err = set.admit(e, operator)
		}
		if e.err == nil {
			continue
		}
		if refused++; refused <= maxLogged {
			log.Warn("key refused", "line", e.line, "reason", e.err.Error())
		}
	}
	if refused > maxLogged {
		log.Warn("more keys refused", "count", refused-maxLogged)
	}
	if len(set.plain)+len(set.authorities) == 0 && !operator {
		log.Warn("no one can log in; add a public key to the file")
	}
	return set
}

func (s keySet) admit(e entry, operator bool) error {
	if operator {
		if len(e.options) > 0 {
			return errors.New("a .pub file takes no options; to use them, name an authorized_keys file")
		}
		e.options, e.line = []option{{"owner", operatorOwner, true}, {"role", "admin", true}}, 0
	}
	g, err := e.grant()
	if err != nil {
		return err
	}
	if g.authority {
		s.authorities[g.Fingerprint] = append(s.authorities[g.Fingerprint], g)
		return nil
	}
	if first, repeated := s.plain[g.Fingerprint]; repeated {
		return fmt.Errorf("the same key is on line %d, and that line counts; remove one of the two", first.line)
	}
	s.plain[g.Fingerprint] = g
	return nil
}

// decode returns the lines of a key file. Each is judged alone, so that one comment in Latin-1 locks no one out.
func decode(content []byte) string {
	decoded, _ := text.Decode(content)
	return text.WithLF(decoded)
}
