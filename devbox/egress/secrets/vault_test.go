package secrets

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"devgate/internal/config"
	"devgate/internal/config/netrule"
	"devgate/internal/store"
)

func TestWhichSecretARequestGets(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, ctx := t.TempDir(), t.Context()
	state, err := store.Open(ctx, dir)
	must(err)
	defer state.Close()
	file := filepath.Join(dir, "token")
	must(os.WriteFile(file, []byte("team\r\n"), 0o600))
	settings := config.NewLive(&config.Config{Secrets: map[string]config.Secret{"team": {Host: "A.example", Owners: []string{"*"}, ValueFile: file}}})
	vault, err := Open(dir, state, settings)
	must(err)
	want := func(owner, host, text string) {
		t.Helper()
		to, err := netrule.ParseTarget(host, 443)
		must(err)
		found, err := vault.For(ctx, owner, to)
		var got []string
		for _, credential := range found {
			got = append(got, credential.Header+": "+credential.Value)
		}
		if err != nil {
			got = append(got, err.Error())
		}
		if strings.Join(got, ", ") != text {
			t.Errorf("%s gets %q for %s, want %q", owner, got, host, text)
		}
	}
	must(vault.Set(ctx, "alice", "any", netrule.Use{Host: "a.example"}, "own"))
	must(vault.Set(ctx, "alice", "port", netrule.Use{Host: "a.example:8443", Basic: "me"}, "pw"))
	must(vault.Set(ctx, "alice", "second", netrule.Use{Host: "a.example", Header: "x-key"}, "key"))
	want("alice", "a.example", "Authorization: Bearer own, X-Key: key")
	want("alice", "a.example:8443", "Authorization: Basic bWU6cHc=, X-Key: key")
	want("alice", "www.a.example", "")
	want("bob", "a.example", "Authorization: Bearer team")
	must(os.WriteFile(file, []byte("rotated"), 0o600))
	want("bob", "a.example", "Authorization: Bearer rotated")

	// A value follows its row to another owner, but not to another host.
	rows, err := state.Secrets(ctx, "alice")
	must(err)
	moved := rows[0]
	moved.Owner = "carol"
	must(state.PutSecret(ctx, moved))
	want("carol", "a.example", "Authorization: Bearer own")
	moved.Host = "b.example"
	must(state.PutSecret(ctx, moved))
	want("carol", "b.example", "the secret any, for b.example, cannot be used: the gateway's key does not open it; `secret set` it again")
}
