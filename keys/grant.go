package keys

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// grant is what one line gives: an identity to its key, or with authority to the certificates that its key signs.
type grant struct {
	Identity
	key     ssh.PublicKey
	line    int
	options []option
	// named means that the line has owner=.
	named, authority, verifyRequired bool
	owners                           patterns
	principals                       []string
}

// The SSH library checks a security key's signature, and does not tell whether it attests to a PIN.
var errVerifyRequired = errors.New("verify-required is not supported by this version for a security key, " +
	"as the gateway cannot see whether a PIN was given; a key made with -O verify-required asks for it anyway")

func isSecurityKey(key ssh.PublicKey) bool { return strings.HasPrefix(key.Type(), "sk-") }

func (e entry) grant() (grant, error) {
	if err := checkKey(e.key); err != nil {
		return grant{}, err
	}
	fingerprint := ssh.FingerprintSHA256(e.key)
	g := grant{
		Identity: Identity{Owner: fingerprint, Fingerprint: fingerprint, Comment: printable(e.comment)},
		key:      e.key, line: e.line, options: e.options,
	}
	switch err := applyOptions(&g, e.options); {
	case err != nil:
		return g, err
	case !g.authority && (g.owners != nil || g.principals != nil):
		return g, errors.New("owners= and principals= are for a line with cert-authority; a key's owner is given with owner=")
	case !g.authority && g.verifyRequired && isSecurityKey(g.key):
		return g, errVerifyRequired
	case g.authority && g.named && g.owners != nil:
		return g, errors.New("owner= gives all certificates one owner, and owners= each its principal; keep one of the two")
	case g.authority && !g.named && g.owners == nil && g.principals == nil:
		return g, errors.New(`cert-authority needs to say who its certificates may be; add owners="*" to make each one's principal its owner`)
	}
	return g, nil
}

// An owner's name has no colon, so it never equals the fingerprint that an unnamed owner goes by.
var (
	ownerName       = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}$`)
	fingerprintForm = regexp.MustCompile(`^SHA256:[A-Za-z0-9+/]{43}$`)
)

// CheckOwner returns an error that states the rule, unless name can be an owner's: a given one, or a key's fingerprint.
func CheckOwner(name string) error {
	if ownerName.MatchString(name) || fingerprintForm.MatchString(name) {
		return nil
	}
	return errOwnerName
}

var errOwnerName = errors.New("an owner's name is 1 to 128 letters, digits or . _ @ + -, and starts with a letter or digit")

func setOwner(g *grant, name string) error {
	if !ownerName.MatchString(name) {
		return errOwnerName
	}
	g.Owner, g.named = name, true
	return nil
}

func setRole(g *grant, role string) error {
	if role != "admin" {
		return errors.New(`the only role is role="admin"; leave the option out for other keys`)
	}
	g.Admin = true
	return nil
}

// InternalSFTP is the forced command that stands for the SFTP server, as with sshd.
const InternalSFTP = "internal-sftp"

func setCommand(g *grant, command string) error {
	g.command = &command
	return checkCommand(command)
}

func checkCommand(command string) error {
	switch first, arguments := cutWord(command); {
	case strings.ContainsRune(command, 0):
		return errors.New("a command cannot hold a NUL byte")
	case first == InternalSFTP && (arguments != "" || command != first):
		return errors.New("internal-sftp takes no arguments here; the key works only without them")
	}
	return nil
}

var variable = regexp.MustCompile(`^(\w+=)[^\x00]*$`)

// As in sshd, a name's first value counts.
func addEnvironment(g *grant, pair string) error {
	match := variable.FindStringSubmatch(pair)
	if match == nil {
		return errors.New(`write environment="NAME=value", with letters, digits and _ in the name`)
	}
	if !slices.ContainsFunc(g.Env, func(old string) bool { return strings.HasPrefix(old, match[1]) }) {
		g.Env = append(g.Env, pair)
	}
	return nil
}

// As in sshd, the earliest counts.
func setExpiry(g *grant, text string) error {
	zone := time.Local
	for _, suffix := range []string{"Z", "UTC"} {
		if rest, found := strings.CutSuffix(strings.ToUpper(text), suffix); found {
			text, zone = rest, time.UTC
		}
	}
	const layout = "20060102150405"
	at, err := time.ParseInLocation(layout[:min(len(text), len(layout))], text, zone)
	if err != nil || !slices.Contains([]int{8, 12, 14}, len(text)) || at.Unix() <= 0 {
		return errors.New("write expiry-time as YYYYMMDD or YYYYMMDDHHMM[SS], with a Z after it for UTC")
	}
	if g.expires.IsZero() || at.Before(g.expires) {
		g.expires = at.UTC()
	}
	return nil
}

func setPrincipals(g *grant, list string) error {
	if g.principals = strings.Split(list, ","); slices.Contains(g.principals, "") {
		return errors.New(`principals has an empty name; write principals="ana,bo"`)
	}
	return nil
}

func addOpen(g *grant, text string) error {
	e, ok := parseEndpoint(text)
	if g.open = append(g.open, e); !ok {
		return errors.New(`write permitopen="HOST:PORT", with a number or * for the port, and an IPv6 address in brackets`)
	}
	return nil
}

func addListen(g *grant, text string) error {
	if !strings.Contains(text, ":") {
		text = "*:" + text
	}
	e, ok := parseEndpoint(text)
	if g.listen = append(g.listen, e); !ok {
		return errors.New(`write permitlisten="PORT" or "HOST:PORT", with a number or * for the port`)
	}
	return nil
}

func parseEndpoint(text string) (endpoint, bool) {
	host, portText, err := net.SplitHostPort(text)
	port, _ := strconv.ParseUint(portText, 10, 32) // 0 for what is no number
	return endpoint{host, int(port)}, err == nil && (portText == "*" || port > 0 && port < 1<<16)
}

// optionText writes options as a line has them.
func optionText(options []option) string {
	words := make([]string, len(options))
	for i, o := range options {
		if words[i] = o.name; o.hasValue {
			words[i] = fmt.Sprintf(`%s="%s"`, o.name, strings.ReplaceAll(o.value, `"`, `\"`))
		}
	}
	return strings.Join(words, ",")
}
