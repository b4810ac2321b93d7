package command

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/pflag"

	"devgate/devbox"
	"devgate/internal/store"
	"devgate/keys"
)

func ownerCommands() []spec {
	one := func(verb, usage, summary string, names int, define func(*pflag.FlagSet) action) spec {
		return spec{
			name: "owner " + verb, usage: usage, summary: summary, least: names, most: names, define: define,
			anyThread: true, listing: names == 0, needs: keys.NeedAdmin | keys.NeedEveryThread,
		}
	}
	return []spec{
		one("ls", "", "For admins: list the owners.", 0, plain(listOwners)),
		one("disable", "NAME", "Lock an owner out, and end its logins and runs.", 1, plain(disableOwner)),
		one("enable", "NAME", "Let an owner in again.", 1, plain(enableOwner)),
		one("rename", "NAME NEW", "Give all that an owner has to another name.", 2, renameOwner),
		one("rm", "NAME", "Delete all that an owner has.", 1, removeOwner),
	}
}

type ownerJSON struct {
	Name        string `json:"name"`
	Role        string `json:"role"`
	Disabled    bool   `json:"disabled"`
	Keys        int    `json:"keys"`
	Connections int    `json:"connections"`
	Boxes       int    `json:"boxes"`
	Snapshots   int    `json:"snapshots"`
	Runs        int    `json:"runs"`

	has store.Holdings
}

// findOwners describes every owner that the store, a key, a login or the config names.
func (c *call) findOwners(ctx context.Context) (map[string]*ownerJSON, error) {
	holdings, err := c.Store.Owners(ctx)
	view, owners := c.Keys.View(), map[string]*ownerJSON{}
	named := func(name string) *ownerJSON {
		if has := holdings[name]; owners[name] == nil {
			owners[name] = &ownerJSON{
				Name: name, Role: "user", Disabled: view.IsDisabled(name), Boxes: has["boxes"], Snapshots: has["snapshots"], Runs: has["runs"], has: has,
			}
		}
		return owners[name]
	}
	for name := range holdings {
		named(name)
	}
	for name := range c.Config.Get().Owners {
		named(name)
	}
	for name, count := range c.Connections() {
		named(name).Connections = count
	}
	for _, key := range view.List() {
		if key.Owner == "" {
			continue
		}
		if named(key.Owner).Keys++; key.Admin {
			named(key.Owner).Role = "admin"
		}
	}
	named(c.Identity.Owner).Role = "admin"
	return owners, err
}

func listOwners(ctx context.Context, c *call) error {
	owners, err := c.findOwners(ctx)
	if err != nil {
		return err
	}
	views, rows := []*ownerJSON{}, [][]string{{"OWNER", "ROLE", "STATE", "KEYS", "CONNECTIONS", "BOXES", "SNAPSHOTS", "RUNS"}}
	for _, name := range slices.Sorted(maps.Keys(owners)) {
		if c.flags.Changed("owner") && name != c.ref.Owner {
			continue
		}
		o := owners[name]
		row := []string{name, o.Role, "enabled"}
		if o.Disabled {
			row[2] = "disabled"
		}
		for _, count := range []int{o.Keys, o.Connections, o.Boxes, o.Snapshots, o.Runs} {
			row = append(row, strconv.Itoa(count))
		}
		views, rows = append(views, o), append(rows, row)
	}
	if c.json {
		return c.printJSON(views)
	}
	return c.printTable(rows)
}

// findOwner returns the owner that the first word names. One that only an authority speaks for is known too, so
// that it can be disabled before its first login.
func (c *call) findOwner(ctx context.Context) (ownerJSON, error) {
	name := c.words[0]
	if err := keys.CheckOwner(name); err != nil {
		return ownerJSON{}, usageError("%v", err)
	}
	switch owners, err := c.findOwners(ctx); {
	case err != nil:
		return ownerJSON{}, err
	case owners[name] != nil:
		c.auditAdmin(name)
		return *owners[name], nil
	case len(c.Keys.View().Admitting(name)) > 0:
		c.auditAdmin(name)
		c.notify("%s has no keys and no work here, but a certificate could have that name", name)
		return ownerJSON{Name: name}, nil
	}
	return ownerJSON{}, &failure{statusFailed, "not_found", fmt.Errorf("there is no owner %s; `owner ls` lists them", name)}
}

// evict ends an owner's logins and runs, and takes no new logins until release.
func (c *call) evict(owner, why string) (release func()) {
	release = c.Evict(owner, errors.New(why))
	c.Runner.CancelIf(why, func(ref devbox.Ref, _ string) bool { return ref.Owner == owner })
	return release
}

func disableOwner(ctx context.Context, c *call) error { return c.setDisabled(ctx, true) }
func enableOwner(ctx context.Context, c *call) error  { return c.setDisabled(ctx, false) }

func (c *call) setDisabled(ctx context.Context, disabled bool) error {
	owner, err := c.findOwner(ctx)
	if err != nil {
		return err
	}
	if err := c.Keys.SetDisabled(ctx, c.Identity, owner.Name, disabled); err != nil {
		return keysFailure(err)
	}
	if disabled {
		c.evict(owner.Name, "an admin disabled the owner "+owner.Name)()
		// What runs in a box would go on using the network and the owner's secrets.
		if err := c.Boxes.StopAll(context.WithoutCancel(ctx), owner.Name); err != nil {
			return fmt.Errorf("%s is disabled, but not all of its boxes have stopped; give the command again: %w", owner.Name, err)
		}
	}
	if c.json {
		return c.printJSON(map[string]any{"name": owner.Name, "disabled": disabled})
	}
	return nil
}
