package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"devgate/internal/config"
	"devgate/internal/text"
	"devgate/keys"
)

func keyCommands() []spec {
	return []spec{
		{name: "key ls", summary: "List your keys.", listing: true, define: plain(listKeys)},
		{name: "key add", summary: "Add the keys on stdin, as lines of authorized_keys.", define: plain(addKeys)},
		{
			name: "key rm", usage: "FINGERPRINT", summary: "Remove an added key and those it added; end their logins and runs.",
			least: 1, most: 1, define: plain(removeKey),
		},
	}
}

// keysFailure gives a refusal of package keys its status.
func keysFailure(err error) error {
	switch {
	case errors.Is(err, fs.ErrInvalid):
		return usageError("%w", err)
	case errors.Is(err, fs.ErrPermission):
		return &failure{statusFailed, "refused", err}
	}
	return err
}

type keyJSON struct {
	Fingerprint string `json:"fingerprint"`
	Owner       string `json:"owner"`
	Type        string `json:"type"`
	Comment     string `json:"comment"`
	Options     string `json:"options"`
	// Source is "file", "added" or "certificate".
	Source  string `json:"source"`
	Line    int    `json:"line,omitempty"`
	AddedBy string `json:"added_by,omitempty"`
	AddedAt string `json:"added_at,omitempty"`
	Current bool   `json:"current"`
	Problem string `json:"problem,omitempty"`
}

// findKeys describes the keys that the call covers.
func (c *call) findKeys() []keyJSON {
	views := []keyJSON{}
	if own := c.Identity; own.Certificate != nil && own.Owner == c.ref.Owner {
		views = append(views, keyJSON{
			Fingerprint: own.Fingerprint, Owner: own.Owner, Type: own.Certificate.Type(), Comment: own.Comment, Source: "certificate", Current: true,
		})
	}
	for _, key := range c.Keys.View().List() {
		if !c.all && key.Owner != c.ref.Owner {
			continue
		}
		view := keyJSON{
			Fingerprint: key.Fingerprint, Owner: key.Owner, Type: key.Type, Comment: key.Comment, Options: key.Options, Source: "file", Line: key.Line,
			Current: key.Fingerprint == c.Identity.Fingerprint && c.Identity.Certificate == nil && !key.Authority,
		}
		if key.AddedBy != "" {
			view.Source, view.AddedBy, view.AddedAt = "added", key.AddedBy, timestamp(key.Added)
		}
		if key.Problem != nil {
			view.Problem = key.Problem.Error()
		}
		views = append(views, view)
	}
	return views
}

func listKeys(_ context.Context, c *call) error {
	views := c.findKeys()
	if c.json {
		return c.printJSON(views)
	}
	rows := [][]string{c.ownedRow("OWNER", "FINGERPRINT", "SOURCE", "STATE", "COMMENT", "OPTIONS")}
	for _, key := range views {
		source, state := key.Source, "ok"
		if key.Line > 0 {
			source += ", line " + strconv.Itoa(key.Line)
		}
		if key.Current {
			state = "in use"
		}
		if key.Problem != "" {
			state = "refused"
			defer c.notify("%s is refused: %s", key.Fingerprint, key.Problem)
		}
		rows = append(rows, c.ownedRow(cmp.Or(key.Owner, "-"), key.Fingerprint, source, state, cmp.Or(key.Comment, "-"), key.Options))
	}
	return c.printTable(rows)
}

func addKeys(ctx context.Context, c *call) error {
	const maxInput config.Size = 1 << 20
	if c.Terminal != nil {
		c.notify("paste the public keys, then press Ctrl-D")
	}
	data, err := io.ReadAll(io.LimitReader(c.Stdin, int64(maxInput)+1))
	switch err = cmp.Or(err, context.Cause(ctx)); {
	case err != nil:
		return err
	case config.Size(len(data)) > maxInput:
		return usageError("stdin is larger than the limit of %v; send fewer keys at a time", maxInput)
	}
	// Stdin can take long, and the key may have gone meanwhile.
	if err := c.permit(keys.Act{Name: c.name}); err != nil {
		return err
	}
	lines, _ := text.Decode(data) // each is judged alone, as in a file
	added, err := c.Keys.Add(ctx, c.Identity, c.ref.Owner, text.WithLF(lines))
	if err != nil {
		return keysFailure(err)
	}
	c.auditKeys("key.added", added)
	if c.json {
		return c.printJSON(slices.DeleteFunc(c.findKeys(), func(key keyJSON) bool { return !slices.Contains(added, key.Fingerprint) }))
	}
	_, err = fmt.Fprintln(c.Stdout, strings.Join(added, "\n"))
	return err
}

func removeKey(ctx context.Context, c *call) error {
	fingerprint := "SHA256:" + strings.TrimPrefix(c.words[0], "SHA256:")
	removed, err := c.Keys.Remove(ctx, c.Identity, c.ref.Owner, fingerprint)
	if err != nil {
		return keysFailure(err)
	}
	c.auditKeys("key.removed", removed)
	if len(removed) > 1 {
		c.notify("the keys that it added are removed too: %s", strings.Join(removed[1:], ", "))
	}
	if slices.Contains(removed, c.Identity.Fingerprint) {
		c.notify("that includes the key of this login")
	}
	if c.json {
		return c.printJSON(map[string]any{"fingerprint": fingerprint, "removed": true, "also_removed": removed[1:]})
	}
	return nil
}

func (c *call) auditKeys(event string, fingerprints []string) {
	for _, fingerprint := range fingerprints {
		c.audit().Info(event, "fingerprint", fingerprint, "target", c.target)
	}
}
