package command

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"devgate/devbox"
	"devgate/devbox/snapshot"
	"devgate/internal/config"
	"devgate/keys"
)

func snapshotCommands() []spec {
	one := func(verb, summary string, define func(*pflag.FlagSet) action) spec {
		return spec{
			name: "snapshot " + verb, usage: "NAME", summary: summary, least: 1, most: 1, define: define,
			anyThread: verb == "rm" || verb == "export",
		}
	}
	return []spec{
		{name: "box fork", usage: "THREAD NEW", summary: "Make a box like THREAD's, with a copy of its files.", least: 2, most: 2,
			threadWord: true, define: plain(forkBox)},
		{name: "snapshot ls", summary: "List your saved workspaces.", listing: true, define: plain(listSnapshots)},
		one("create", "Save the box's workspace.", createSnapshot),
		one("restore", "Replace the box's workspace with a snapshot, and end its processes.", restoreSnapshot),
		one("rm", "Delete a snapshot.", plain(removeSnapshot)),
		one("export", "Write a snapshot to stdout, as tar.zst.", plain(exportSnapshot)),
		one("import", "Make a snapshot of the tar, tar.gz, tar.zst or zip on stdin.", importSnapshot),
	}
}

// snapshotFailure is makingFailure for work in which the snapshot can be at fault too.
func snapshotFailure(err error) error {
	if own, ok := errors.AsType[*snapshot.Error](err); ok {
		return own
	}
	return makingFailure(err)
}

// findSnapshot returns a snapshot of the caller's, if the caller may do this command to the thread that it came from.
func (c *call) findSnapshot(ctx context.Context, command, name string) (snapshot.Info, error) {
	if err := snapshot.CheckName(name); err != nil {
		return snapshot.Info{}, usageError("%v", err)
	}
	info, err := c.Snapshots.Get(ctx, c.ref.Owner, name)
	if err != nil {
		return info, err
	}
	return info, c.permit(keys.Act{Name: command, Thread: info.Thread})
}

type snapshotJSON struct {
	Name      string `json:"name"`
	Owner     string `json:"owner,omitempty"`
	Thread    string `json:"thread"`
	Entries   int64  `json:"entries"`
	Size      int64  `json:"size_bytes"`
	CreatedAt string `json:"created_at"`
	ExpiresAt string `json:"expires_at,omitempty"`
}

func toSnapshotJSON(info snapshot.Info) snapshotJSON {
	view := snapshotJSON{Name: info.Name, Thread: info.Thread, Entries: info.Entries, Size: info.Size, CreatedAt: timestamp(info.Created)}
	if !info.Expires.IsZero() {
		view.ExpiresAt = timestamp(info.Expires)
	}
	return view
}

func listSnapshots(ctx context.Context, c *call) error {
	owners, err := c.listedOwners(ctx, "snapshots")
	if err != nil {
		return err
	}
	views, rows := []snapshotJSON{}, [][]string{c.ownedRow("OWNER", "NAME", "THREAD", "ENTRIES", "SIZE", "CREATED", "EXPIRES")}
	for _, owner := range owners {
		infos, err := c.Snapshots.List(ctx, owner)
		if err != nil {
			return err
		}
		for _, info := range infos {
			if c.flags.Changed("thread") && info.Thread != c.ref.Thread || !c.Identity.MayUse(info.Thread) {
				continue
			}
			view := toSnapshotJSON(info)
			view.Owner = owner
			views = append(views, view)
			rows = append(rows, c.ownedRow(owner, info.Name, info.Thread, strconv.FormatInt(info.Entries, 10),
				humanize.IBytes(uint64(info.Size)), ago(info.Created), cmp.Or(view.ExpiresAt, "never")))
		}
	}
	if c.json {
		return c.printJSON(views)
	}
	return c.printTable(rows)
}

// saving defines a command that makes the snapshot that it names.
func saving(command string, flags *pflag.FlagSet, save func(context.Context, *call, snapshot.Options) (snapshot.Info, error)) action {
	force := flags.Bool("force", false, "replace a snapshot of this name")
	return func(ctx context.Context, c *call) error {
		if _, err := c.findSnapshot(ctx, command, c.words[0]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		info, err := save(ctx, c, snapshot.Options{Replace: *force, Notices: c.Stderr})
		switch {
		case err != nil:
			return err
		case c.json:
			return c.printJSON(toSnapshotJSON(info))
		case c.Terminal != nil:
			c.notify("saved the snapshot %s: %d entries in %s", info.Name, info.Entries, humanize.IBytes(uint64(info.Size)))
		}
		return nil
	}
}

func createSnapshot(flags *pflag.FlagSet) action {
	return saving("snapshot create", flags, func(ctx context.Context, c *call, options snapshot.Options) (snapshot.Info, error) {
		info, err := c.Snapshots.Create(ctx, c.ref, c.words[0], options)
		return info, snapshotFailure(err)
	})
}

func importSnapshot(flags *pflag.FlagSet) action {
	return saving("snapshot import", flags, func(ctx context.Context, c *call, options snapshot.Options) (snapshot.Info, error) {
		if c.Terminal != nil {
			return snapshot.Info{}, usageError("a terminal would change the archive's bytes; use `ssh -T ... snapshot import NAME < FILE`")
		}
		return c.Snapshots.Import(ctx, c.ref, c.words[0], c.Stdin, options)
	})
}

func exportSnapshot(ctx context.Context, c *call) error {
	if c.Terminal != nil {
		return usageError("an archive is not for a terminal; use `ssh -T ... snapshot export NAME > FILE.tar.zst`")
	}
	info, err := c.findSnapshot(ctx, "snapshot export", c.words[0])
	if err != nil {
		return err
	}
	c.json = false // an error's JSON would become part of the archive
	return c.Snapshots.Export(ctx, info, c.Stdout)
}

func removeSnapshot(ctx context.Context, c *call) error {
	info, err := c.findSnapshot(ctx, "snapshot rm", c.words[0])
	if err != nil {
		return err
	}
	if err := c.Snapshots.Remove(ctx, info); err != nil || !c.json {
		return err
	}
	return c.printJSON(map[string]any{"name": info.Name, "removed": true})
}

func restoreSnapshot(flags *pflag.FlagSet) action {
	force := flags.Bool("force", false, "do not keep the files that it replaces as a snapshot")
	return func(ctx context.Context, c *call) error {
		info, err := c.findSnapshot(ctx, "snapshot restore", c.words[0])
		if err != nil {
			return err
		}
		replaced, err := c.Snapshots.Restore(ctx, c.ref, info, *force, c.Stderr)
		if err != nil {
			return snapshotFailure(err)
		}
		if replaced == nil {
			return changedBox(ctx, c)
		}
		until := ""
		if !replaced.Expires.IsZero() {
			until = ", until " + timestamp(replaced.Expires)
		}
		c.notify("the files that were replaced are in the snapshot %s%s; `snapshot restore %[1]s` brings them back", replaced.Name, until)
		box, err := c.Boxes.Get(ctx, c.ref)
		if err != nil || !c.json {
			return err
		}
		return c.printJSON(struct {
			boxJSON
			Replaced string `json:"replaced_snapshot"`
		}{boxView{Info: box}.toJSON(), replaced.Name})
	}
}

// createFromSnapshot is `box create --snapshot` for a thread that had no box a moment ago.
func createFromSnapshot(ctx context.Context, c *call, name string, options devbox.Options) error {
	info, err := c.findSnapshot(ctx, "box create", name)
	if err != nil {
		return err
	}
	options.Progress = c.Stderr
	made, err := c.Snapshots.NewBox(ctx, c.ref, info, options)
	if err != nil {
		return snapshotFailure(err)
	}
	if !made {
		c.notifyNotSeeded()
	} else if dropped := laidOut(options.Manifest); len(dropped) > 0 {
		c.notify("the snapshot takes the place of the manifest's workspace, all but its binds; left out: %.500s", strings.Join(dropped, ", "))
	}
	return changedBox(ctx, c)
}

// laidOut lists the entries of a manifest, which may be nil, that only a new layout gets.
func laidOut(manifest *config.Manifest) []string {
	if manifest == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(manifest.Workspace)), func(name string) bool { return manifest.Workspace[name].Bind != "" })
}

func (c *call) notifyNotSeeded() {
	c.notify("thread %s has a box already, and it is unchanged; `snapshot restore` replaces its files", c.ref.Thread)
}

func forkBox(ctx context.Context, c *call) error {
	thread := c.words[1]
	if err := devbox.CheckThread(thread); err != nil {
		return usageError("%v", err)
	}
	if err := c.permit(keys.Act{Name: c.name, Thread: thread}); err != nil {
		return err
	}
	if err := c.Snapshots.Fork(ctx, c.ref, thread, c.Stderr); err != nil {
		return snapshotFailure(err)
	}
	c.ref.Thread = thread
	return changedBox(ctx, c)
}
