package keys

import (
	"errors"
	"io/fs"
	"os"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"devgate/internal/store"
)

// A family is ana's key in a file beside bo's, a child that it added, and a grandchild.
type family struct {
	*Authorized
	t     *testing.T
	path  string
	keys  [3]ssh.PublicKey
	lines [3]string
	bo    Identity
}

func newFamily(t *testing.T) *family {
	f := &family{t: t, path: writeFile(t, "")}
	for i := range f.keys {
		f.keys[i], f.lines[i] = newKey(t, byte(i))
	}
	f.write(`owner="ana" ` + f.lines[0])
	state, err := store.Open(t.Context(), t.TempDir())
	check(t, err)
	t.Cleanup(func() { check(t, state.Close()) })
	f.Authorized, _ = open(t, f.path)
	check(t, f.UseStore(t.Context(), state))
	for i := range 2 {
		_, err := f.Add(t.Context(), f.identity(f.keys[i]), "ana", f.lines[i+1])
		check(t, err)
	}
	bo, _ := newKey(t, 9)
	f.bo = f.identity(bo)
	return f
}

func (f *family) write(text string) {
	_, bo := newKey(f.t, 9)
	check(f.t, os.WriteFile(f.path, []byte(text+"\n"+`owner="bo" `+bo), 0o600))
}

func (f *family) identity(key ssh.PublicKey) Identity {
	identity, err := lookUp(f.Authorized, key)
	check(f.t, err)
	return identity
}

// tidy lets the grace for orphans pass, and returns how many are forgotten.
func (f *family) tidy() (count int) {
	for _, at := range []time.Time{time.Now(), time.Now().Add(2 * orphanGrace)} {
		forgotten, err := f.Tidy(f.t.Context(), at)
		check(f.t, err)
		count += len(forgotten)
	}
	return count
}

func TestAddedKeysFallWithTheirAdderAndOutlastASlip(t *testing.T) {
	f := newFamily(t)
	for _, options := range []string{`owner="ana",no-pty `, `owner="cy" `, `owner=ana `, `owner="ana",expiry-time="20200101" `} {
		f.write(options + f.lines[0])
		wantOwner(t, f.Authorized, f.keys[2], "")
		if f.tidy() != 0 {
			t.Errorf("%s has keys forgotten", options)
		}
	}
	check(t, os.WriteFile(f.path, nil, 0o600))
	f.tidy()
	f.write(`owner="ana" ` + f.lines[0])
	wantOwner(t, f.Authorized, f.keys[2], "ana")

	f.write("")
	wantOwner(t, f.Authorized, f.keys[2], "")
	if count := f.tidy(); count != 2 {
		t.Errorf("%d keys are forgotten", count)
	}
	f.write(`owner="ana" ` + f.lines[0])
	wantOwner(t, f.Authorized, f.keys[1], "")
}

func TestAFilesLineTakesAnAddedKeyOver(t *testing.T) {
	f := newFamily(t)
	f.write(`owner="ana" ` + f.lines[0] + "\n" + `owner="ana" ` + f.lines[1])
	f.tidy()
	wantOwner(t, f.Authorized, f.keys[2], "ana")
	f.write(`owner="ana" ` + f.lines[0])
	wantOwner(t, f.Authorized, f.keys[1], "")
}

func TestKeysAreAddedAllOrNoneAndKeepTheirOptions(t *testing.T) {
	f := newFamily(t)
	key, line := newKey(t, 5)
	_, other := newKey(t, 6)
	for bad, want := range map[string]error{
		`owner="bo" ` + other: fs.ErrPermission, `Role="admin" ` + other: fs.ErrPermission, `cert-authority,owners="*" ` + other: fs.ErrPermission,
		f.lines[0]: fs.ErrExist, f.lines[2]: fs.ErrExist, line: fs.ErrInvalid, other[:40]: fs.ErrInvalid, `tunnel="0" ` + other: fs.ErrInvalid,
	} {
		if _, err := f.Add(t.Context(), f.bo, "bo", line+"\n"+bad); !errors.Is(err, want) {
			t.Errorf("%s gave %v", bad, err)
		}
		wantOwner(t, f.Authorized, key, "")
	}
	_, err := f.Add(t.Context(), f.bo, "bo", `command="echo \"a\\\",owner=\"ana\" \n" `+line)
	check(t, err)
	if got := f.identity(key); got.Owner != "bo" || *got.Command() != `echo "a\\",owner="ana" \n` {
		t.Errorf("%s has the command %s", got.Owner, *got.Command())
	}
	if _, err := f.Remove(t.Context(), f.bo, "bo", ssh.FingerprintSHA256(f.keys[1])); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("removing another owner's key gave %v", err)
	}
}

func TestTwoAdminsCannotDisableEachOther(t *testing.T) {
	f := newFamily(t)
	ana := f.identity(f.keys[0])
	check(t, f.SetDisabled(t.Context(), ana, "bo", true))
	for _, by := range []Identity{ana, f.bo} {
		if err := f.SetDisabled(t.Context(), by, "ana", true); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("%s disabling ana gave %v", by.Owner, err)
		}
	}
	if err := f.RenameOwner(t.Context(), ana, "bo", "ana"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("merging with a disabled owner gave %v", err)
	}
	wantOwner(t, f.Authorized, f.keys[0], "ana")
}
