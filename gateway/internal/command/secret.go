package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"devgate/devbox/egress/secrets"
	"devgate/gateway/internal/view"
	"devgate/internal/config"
	"devgate/internal/config/netrule"
	"devgate/internal/store"
	"devgate/internal/text"
)

type secretGroup struct {
	secrets *secrets.Vault
	config  *config.Live
	store   *store.Store
}

func secretCommands(s *Services) []spec {
	g := secretGroup{s.Secrets, s.Config, s.Store}
	return []spec{
		{name: "secret ls", summary: "List the credentials that your boxes use but cannot read.", listing: true, define: plain(g.list)},
		{name: "secret set", usage: "NAME --host HOST", least: 1, most: 1, define: g.set,
			summary: "Add the value on stdin to your boxes' HTTPS requests to HOST."},
		{name: "secret rm", usage: "NAME", summary: "Delete a secret.", least: 1, most: 1, define: plain(g.remove)},
	}
}

type secretJSON struct {
	Owner     string `json:"owner"`
	Name      string `json:"name"`
	Host      string `json:"host"`
	Kind      string `json:"kind"`
	Header    string `json:"header,omitempty"`
	User      string `json:"user,omitempty"`
	Source    string `json:"source"`
	UpdatedAt string `json:"updated_at,omitempty"`
}

func toSecretJSON(owner string, info secrets.Info) secretJSON {
	out := secretJSON{Owner: owner, Name: info.Name, Host: info.Host, Kind: "bearer", Header: info.Header, User: info.Basic, Source: "config"}
	if info.Header != "" {
		out.Kind = "header"
	} else if info.Basic != "" {
		out.Kind = "basic"
	}
	if !info.Updated.IsZero() {
		out.Source, out.UpdatedAt = "owner", view.Timestamp(info.Updated)
	}
	return out
}

func (g secretGroup) list(ctx context.Context, c *call) (*view.Result, error) {
	owners, err := c.listedOwners(ctx, g.store, "secrets")
	if err != nil {
		return nil, err
	}
	if c.all { // "*" among them
		for _, secret := range g.config.Get().Secrets {
			owners = append(owners, secret.Owners...)
		}
		slices.Sort(owners)
	}
	views, rows := []secretJSON{}, [][]string{c.ownedRow("OWNER", "NAME", "HOST", "SENT AS", "SET")}
	for _, owner := range slices.Compact(owners) {
		infos, err := g.secrets.List(ctx, owner)
		if err != nil {
			return nil, err
		}
		for _, info := range infos {
			out, set := toSecretJSON(owner, info), "in the config"
			if !info.Updated.IsZero() {
				set = view.Ago(info.Updated)
			}
			views = append(views, out)
			rows = append(rows, c.ownedRow(owner, info.Name, info.Host, out.Kind+" "+cmp.Or(info.Header, info.Basic, "token"), set))
		}
	}
	return &view.Result{JSON: views, Text: view.Table(rows)}, nil
}

func (g secretGroup) set(flags *pflag.FlagSet) action {
	var use netrule.Use
	flags.StringVar(&use.Host, "host", "", "the one `HOST` that gets it, with or without a port")
	flags.StringVar(&use.Header, "header", "", "send it as the header `NAME`, not as a bearer token")
	flags.StringVar(&use.Basic, "basic", "", "send it as the password of `USER`, as git hosts expect")
	return func(ctx context.Context, c *call) (*view.Result, error) {
		_, err := use.Check()
		switch {
		case use.Host == "":
			err = errors.New("a secret is for one host; add --host HOST")
		case flags.Changed("header") && use.Header == "", flags.Changed("basic") && use.Basic == "":
			err = errors.New("--header and --basic each take a name, and this one is empty")
		}
		if err = cmp.Or(netrule.CheckSecretName(c.words[0]), err); err != nil {
			return nil, usageError("%v", err)
		}
		given, err := readSecret(c)
		if err != nil {
			return nil, err
		}
		value, err := text.Decode(given)
		if err != nil {
			return nil, usageError("cannot read the value: %v", err)
		}
		value, err = secrets.CleanValue(value)
		if err != nil {
			return nil, usageError("%v; send it on stdin, as one line", err)
		}
		if use.Header == "" && use.Basic == "" && strings.HasPrefix(value, "Bearer ") {
			return nil, usageError("the gateway puts Bearer before the value itself; send the token alone")
		}
		// Stdin also ends when the client goes away, with half of the value sent.
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return nil, g.secrets.Set(ctx, c.ref.Owner, c.words[0], use, value)
	}
}

// readSecret reads stdin, or on a terminal one line that is not shown.
func readSecret(c *call) ([]byte, error) {
	const slack = 8 // for a line end, and to show that a value is too long
	if c.Terminal == nil {
		return io.ReadAll(io.LimitReader(c.Stdin, 2*(secrets.MaxValue+slack))) // UTF-16 takes twice the room
	}
	const interrupt, endOfFile, backspace, erase = 3, 4, 8, 0x7f
	keys := c.Terminal.TakeInput()
	fmt.Fprint(c.Stderr, "Value (not shown): ")
	defer fmt.Fprintln(c.Stderr)
	var line []byte
	for key := make([]byte, 1); len(line) <= secrets.MaxValue; {
		_, err := io.ReadFull(keys, key)
		switch {
		case err != nil, key[0] == '\r', key[0] == '\n', key[0] == endOfFile:
			return line, nil
		case key[0] == interrupt:
			return nil, errors.New("cancelled; nothing was set")
		case key[0] == backspace, key[0] == erase:
			_, size := utf8.DecodeLastRune(line)
			line = line[:len(line)-size]
		default:
			line = append(line, key[0])
		}
	}
	return line, nil
}

func (g secretGroup) remove(ctx context.Context, c *call) (*view.Result, error) {
	name := c.words[0]
	if err := netrule.CheckSecretName(name); err != nil {
		return nil, usageError("%v", err)
	}
	err := g.secrets.Remove(ctx, c.ref.Owner, name)
	if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	if infos, _ := g.secrets.List(ctx, c.ref.Owner); slices.ContainsFunc(infos, func(info secrets.Info) bool { return info.Name == name }) {
		return nil, refusal("the secret %s is in the gateway's config; only its operator can remove it", name)
	}
	return nil, notFound("you have no secret %s; `secret ls` lists yours", name)
}
