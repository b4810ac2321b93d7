package command

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"devgate/gateway/internal/view"
	"devgate/internal/config"
	"devgate/internal/text"
	"devgate/keys"
)

type keyGroup struct{ keys *keys.Authorized }

func keyCommands(s *Services) []spec {
	g := keyGroup{s.Keys}
	return []spec{
		{name: "key ls", summary: "List your keys.", listing: true, define: plain(g.list)},
		{name: "key add", summary: "Add the keys on stdin, as lines of authorized_keys.", define: plain(g.add)},
		{
			name: "key rm", usage: "FINGERPRINT", summary: "Remove an added key and those it added; end their logins and runs.",
			least: 1, most: 1, define: plain(g.remove),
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

// find describes the keys that the call covers.
func (g keyGroup) find(c *call) []keyJSON {
	views := []keyJSON{}
	if own := c.Identity; own.Certificate != nil && own.Owner == c.ref.Owner {
		views = append(views, keyJSON{
			Fingerprint: own.Fingerprint, Owner: own.Owner, Type: own.Certificate.Type(), Comment: own.Comment, Source: "certificate", Current: true,
		})
	}
	for _, key := range g.keys.View().List() {
		if !c.all && key.Owner != c.ref.Owner {
			continue
		}
		out := keyJSON{
			Fingerprint: key.Fingerprint, Owner: key.Owner, Type: key.Type, Comment: key.Comment, Options: key.Options, Source: "file", Line: key.Line,
			Current: key.Fingerprint == c.Identity.Fingerprint && c.Identity.Certificate == nil && !key.Authority,
		}
		if key.AddedBy != "" {
			out.Source, out.AddedBy, out.AddedAt = "added", key.AddedBy, view.Timestamp(key.Added)
		}
		if key.Problem != nil {
			out.Problem = key.Problem.Error()
		}
		views = append(views, out)
	}
	return views
}

func (g keyGroup) list(_ context.Context, c *call) (*view.Result, error) {
	views := g.find(c)
	var remarks []string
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
			remarks = slices.Insert(remarks, 0, key.Fingerprint+" is refused: "+key.Problem)
		}
		rows = append(rows, c.ownedRow(cmp.Or(key.Owner, "-"), key.Fingerprint, source, state, cmp.Or(key.Comment, "-"), key.Options))
	}
	return &view.Result{JSON: views, Text: view.Table(rows), Remarks: remarks}, nil
}

func (g keyGroup) add(ctx context.Context, c *call) (*view.Result, error) {
	const maxInput config.Size = 1 << 20
	if c.Terminal != nil {
		c.Notify("paste the public keys, then press Ctrl-D")
	}
	data, err := io.ReadAll(io.LimitReader(c.Stdin, int64(maxInput)+1))
	switch err = cmp.Or(err, context.Cause(ctx)); {
	case err != nil:
		return nil, err
	case config.Size(len(data)) > maxInput:
		return nil, usageError("stdin is larger than the limit of %v; send fewer keys at a time", maxInput)
	}
	// Stdin can take long, and the key may have gone meanwhile.
	if err := c.permit(keys.Act{Name: c.name}); err != nil {
		return nil, err
	}
	lines, _ := text.Decode(data) // each is judged alone, as in a file
	added, err := g.keys.Add(ctx, c.Identity, c.ref.Owner, text.WithLF(lines))
	if err != nil {
		return nil, keysFailure(err)
	}
	auditKeys(c, "key.added", added)
	views := slices.DeleteFunc(g.find(c), func(key keyJSON) bool { return !slices.Contains(added, key.Fingerprint) })
	return &view.Result{JSON: views, Text: strings.Join(added, "\n") + "\n"}, nil
}

func (g keyGroup) remove(ctx context.Context, c *call) (*view.Result, error) {
	fingerprint := "SHA256:" + strings.TrimPrefix(c.words[0], "SHA256:")
	removed, err := g.keys.Remove(ctx, c.Identity, c.ref.Owner, fingerprint)
	if err != nil {
		return nil, keysFailure(err)
	}
	auditKeys(c, "key.removed", removed)
	if len(removed) > 1 {
		c.Notify("the keys that it added are removed too: %s", strings.Join(removed[1:], ", "))
	}
	if slices.Contains(removed, c.Identity.Fingerprint) {
		c.Notify("that includes the key of this login")
	}
	return &view.Result{JSON: map[string]any{"fingerprint": fingerprint, "removed": true, "also_removed": removed[1:]}}, nil
}

func auditKeys(c *call, event string, fingerprints []string) {
	for _, fingerprint := range fingerprints {
		c.audit().Info(event, "fingerprint", fingerprint, "target", c.target)
	}
}
