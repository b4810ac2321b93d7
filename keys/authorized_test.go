package keys

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"log/slog"
	"math/big"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func privateKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func newKey(t *testing.T, seed byte) (ssh.PublicKey, string) {
	t.Helper()
	key, err := ssh.NewPublicKey(privateKey(seed).Public())
	check(t, err)
	return key, authorizedLine(key)
}

func authorizedLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

func parseKey(t *testing.T, line string) ssh.PublicKey {
	t.Helper()
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
	check(t, err)
	return key
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func open(t *testing.T, path string) (*Authorized, *bytes.Buffer) {
	t.Helper()
	log := new(bytes.Buffer)
	authorized, err := OpenFile(path, slog.New(slog.NewTextHandler(log, nil)))
	check(t, err)
	return authorized, log
}

func wantOwner(t *testing.T, authorized *Authorized, key ssh.PublicKey, owner string) {
	t.Helper()
	if identity, err := lookUp(authorized, key); (err == nil) != (owner != "") || err == nil && identity.Owner != owner {
		t.Errorf("got %+v, %v; want the owner %q", identity, err, owner)
	}
}

var office = netip.MustParseAddr("192.0.2.7")

func lookUp(authorized *Authorized, key ssh.PublicKey) (Identity, error) {
	return authorized.View().Lookup(key, office)
}

func utf16(ascii string) string { return strings.Join(strings.Split(ascii, ""), "\x00") + "\x00" }

func TestALineGivesItsKeyAnIdentity(t *testing.T) {
	key, line := newKey(t, 1)
	stranger, _ := newKey(t, 2)
	own, encoded := ssh.FingerprintSHA256(key), strings.Fields(line)[1]
	for text, want := range map[string]Identity{
		line:                                              {Owner: own},
		"# a\n\n  " + line + "\tmy laptop \n":             {Owner: own, Comment: "my laptop"},
		`owner="ana@example.com" ` + line:                 {Owner: "ana@example.com"},
		`Role="admin",OWNER="ops"` + "\t" + line:          {Owner: "ops", Admin: true},
		"\ufeff" + `owner="ops" ` + line + " pc\r\n":      {Owner: "ops", Comment: "pc"},
		"\xff\xfe" + utf16(`owner="ops" `+line+" pc\r\n"): {Owner: "ops", Comment: "pc"},
		line + " a\x1b[2J “b” \xe9":                       {Owner: own, Comment: "a [2J “b” \ufffd"},
		line + " " + strings.Repeat("é", 200):             {Owner: own, Comment: strings.Repeat("é", 128)},
		"---- BEGIN SSH2 PUBLIC KEY ----\r\nComment: \"my \\\r\npc\"\r\n" + encoded[:64] + "\r\n" + encoded[64:] +
			"\r\n---- END SSH2 PUBLIC KEY ----\r\n": {Owner: own, Comment: "my pc"},
	} {
		authorized, log := open(t, writeFile(t, text))
		want.Fingerprint = own
		if got, err := lookUp(authorized, key); err != nil || !reflect.DeepEqual(got, want) || log.Len() > 0 {
			t.Errorf("%q gave %+v; want %+v; log: %s", text, got, want, log)
		}
		wantOwner(t, authorized, stranger, "")
	}
}

func TestARefusedLineLetsNoOneInAndHarmsNoOther(t *testing.T) {
	key, line := newKey(t, 1)
	before, beforeLine := newKey(t, 2)
	after, afterLine := newKey(t, 3)
	weak, err := ssh.NewPublicKey(&rsa.PublicKey{N: new(big.Int).Lsh(big.NewInt(1), 2046), E: 65537})
	check(t, err)
	signer, err := ssh.NewSignerFromKey(privateKey(4))
	check(t, err)
	certificate := &ssh.Certificate{Key: key, CertType: ssh.UserCert, ValidPrincipals: []string{"a"}}
	check(t, certificate.SignCert(rand.Reader, signer))
	block, err := ssh.MarshalPrivateKey(privateKey(1), "")
	check(t, err)
	private := string(pem.EncodeToMemory(block))
	dsa := ssh.Marshal(struct {
		Type       string
		P, Q, G, Y *big.Int
	}{"ssh-dss", new(big.Int).Lsh(big.NewInt(1), 1023), new(big.Int).Lsh(big.NewInt(1), 159), big.NewInt(2), big.NewInt(2)})

	refused := map[string]string{
		"\x1b[32m" + line:                                       "colour codes",
		`command="internal-sftp -R" ` + line:                    "no arguments",
		`environment="A B=c" ` + line:                           "NAME=value",
		`expiry-time="2030-01-01" ` + line:                      "YYYYMMDD",
		`expiry-time="20300231" ` + line:                        "YYYYMMDD",
		`from="*,!evil.example" ` + line:                        "not looked up",
		`from="10.0.0.1/8" ` + line:                             "not an address",
		`from="" ` + line:                                       "not an address",
		`threads="" ` + line:                                    "not a name or pattern",
		`threads="a, b" ` + line:                                "not a name or pattern",
		`threads="!prod" ` + line:                               "match nothing",
		`permitopen="db" ` + line:                               "HOST:PORT",
		`permitopen="db:65536" ` + line:                         "HOST:PORT",
		`permitlisten="0" ` + line:                              "HOST:PORT",
		`principals="a" ` + line:                                "with cert-authority",
		`cert-authority ` + line:                                "who its certificates may be",
		`cert-authority,owner="a",owners="*" ` + line:           "keep one of the two",
		`no-pty="yes" ` + line:                                  "takes no value",
		`onwer="a" ` + line:                                     "is not an option",
		`owner=a ` + line:                                       "double quote on each side",
		`owner="a ` + line:                                      "double quote on each side",
		`owner ` + line:                                         "needs a value",
		`owner="" ` + line:                                      "owner's name is",
		`owner="a",owner="b" ` + line:                           "given twice",
		`owner="a", role="admin" ` + line:                       "no spaces",
		`owner="a" role="admin" ` + line:                        "no spaces",
		`owner=“a” ` + line:                                     "curly quotes",
		`role="root" ` + line:                                   "the only role",
		line + ` from="10.0.0.1"`:                               "options after the key",
		line + " pc" + line:                                     "two keys",
		line[:40] + "\n" + line[40:] + " pc":                    "wrapped",
		strings.Replace(line, " ", "\n", 1):                     "wrapped",
		strings.Replace(line, " ", "\u00a0", 1):                 "no-break",
		strings.Fields(line)[1]:                                 "type is missing",
		"ssh-rsa " + strings.Fields(line)[1]:                    "of type ssh-ed25519",
		utf16(line):                                             "UTF-16",
		line + strings.Repeat(" a", 1<<15):                      "64 KiB",
		beforeLine:                                              "the same key is on line 1",
		authorizedLine(weak):                                    "2047 bits",
		authorizedLine(certificate):                             "this is a certificate",
		private:                                                 "private key",
		private[:200]:                                           "private key",
		strings.ReplaceAll(private, "\n", " "):                  "private key",
		`owner="` + ssh.FingerprintSHA256(before) + `" ` + line: "owner's name is",
		"ssh-dss " + base64.StdEncoding.EncodeToString(dsa):     "DSA",
		"PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none\nPrivate-Lines: 1\nAAAAsecret\nPrivate-MAC: 00": "PuTTY",
	}
	for name, rule := range rules {
		if rule.apply == nil {
			refused[name+" "+line] = name + " is not supported"
		}
	}
	for text, reason := range refused {
		authorized, log := open(t, writeFile(t, `owner="before" `+beforeLine+"\n"+text+"\n"+`owner="after" `+afterLine))
		wantOwner(t, authorized, before, "before")
		wantOwner(t, authorized, after, "after")
		logged := log.String()
		if authorized.Len() != 2 || strings.Count(logged, "\n") != 1 || !strings.Contains(logged, "line=2") || !strings.Contains(logged, reason) {
			t.Errorf("%.100q gave %d keys; want %q once in the log: %s", text, authorized.Len(), reason, logged)
		}
		for secret := range strings.FieldsSeq(private + " AAAAsecret") {
			if len(secret) >= 10 && strings.Contains(strings.ToLower(logged), strings.ToLower(secret[:10])) {
				t.Errorf("the log repeats a private key: %s", logged)
			}
		}
	}
}

func TestAKeyNeverGetsInWithoutOptionsThatWrappedAboveIt(t *testing.T) {
	key, line := newKey(t, 1)
	for _, options := range []string{"restrict\n", `from="10.0.0.1"` + "\n\n", "restrict,\n" + `owner="a" `} {
		authorized, log := open(t, writeFile(t, options+line))
		wantOwner(t, authorized, key, "")
		if !strings.Contains(log.String(), "the options on line 1") {
			t.Errorf("%q logged %s", options, log)
		}
	}
}

func TestAnEditCountsAtOnceEvenWithTheSameSizeAndTime(t *testing.T) {
	key, line := newKey(t, 1)
	path := writeFile(t, "")
	authorized, _ := open(t, path)
	for i := range 100 {
		owner := fmt.Sprintf("o%03d", i)
		check(t, os.WriteFile(path, []byte(`owner="`+owner+`" `+line), 0o600))
		check(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
		wantOwner(t, authorized, key, owner)
	}
}

func TestAnEditIsSeenOnceOnlyTheStampIsChecked(t *testing.T) {
	key, line := newKey(t, 1)
	file := followKeys(writeFile(t, `owner="a" `+line), false, slog.New(slog.DiscardHandler))
	check(t, os.Chtimes(file.path, time.Unix(1, 0), time.Unix(1, 0)))
	written := time.Now()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(written) + 2*timestampGrain)
		if check(t, file.refresh()); file.stamp == (stamp{}) {
			t.Fatal("an unchanged file is read on every lookup")
		}
		// The file system's own clock has yet to tick.
		for info := (unix.Stat_t{Ctim: file.stamp.changed}); info.Ctim == file.stamp.changed; check(t, unix.Stat(file.path, &info)) {
			check(t, os.WriteFile(file.path, []byte(`owner="b" `+line), 0o600))
			check(t, os.Chtimes(file.path, time.Unix(1, 0), time.Unix(1, 0)))
		}
		if set, err := file.current(); set.plain[ssh.FingerprintSHA256(key)].Owner != "b" {
			t.Errorf("got %+v, %v", set, err)
		}
	})
}

func TestAVanishedFileLetsNoOneInUntilItIsBack(t *testing.T) {
	key, line := newKey(t, 1)
	path := writeFile(t, `owner="a" `+line)
	authorized, log := open(t, path)
	check(t, os.Rename(path, path+".away"))
	var lookups sync.WaitGroup
	for range 8 {
		lookups.Go(func() { wantOwner(t, authorized, key, "") })
	}
	lookups.Wait()
	if strings.Count(log.String(), "cannot read") != 1 {
		t.Errorf("log: %s", log)
	}
	for _, bad := range []string{path, filepath.Dir(path)} {
		if _, err := OpenFile(bad, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), bad) {
			t.Errorf("opening %s gave %v", bad, err)
		}
	}
	check(t, os.Rename(path+".away", path))
	wantOwner(t, authorized, key, "a")
}

func TestTheOperatorsPublicKeysAreOneAdminAsTheyComeAndGo(t *testing.T) {
	client, _ := newKey(t, 1)
	mine, mineLine := newKey(t, 2)
	other, otherLine := newKey(t, 3)
	dir := filepath.Join(t.TempDir(), "[ssh]")
	authorized, err := Operator(dir, client, slog.New(slog.DiscardHandler))
	check(t, err)
	wantOwner(t, authorized, mine, "")

	check(t, os.Mkdir(dir, 0o700))
	for name, text := range map[string]string{
		"id.pub": mineLine, "id": privateFile(t, 2, ""), "copy.pub": mineLine, "authorized_keys": otherLine,
		"guest.pub": `owner="guest" ` + otherLine, "guest": privateFile(t, 3, ""),
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for _, key := range []ssh.PublicKey{client, mine} {
		if identity, _ := lookUp(authorized, key); identity.Owner != "admin" || !identity.Admin {
			t.Errorf("got %+v", identity)
		}
	}
	wantOwner(t, authorized, other, "")
	if got := authorized.Len(); got != 2 {
		t.Errorf("%d keys", got)
	}
	check(t, os.RemoveAll(dir))
	wantOwner(t, authorized, mine, "")
}
