package command

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"devgate/devbox"
)

func boxCommands() []spec {
	one := func(verb, summary string, define func(*pflag.FlagSet) action) spec {
		return spec{name: "box " + verb, usage: "[THREAD]", summary: summary, most: 1, threadWord: true, define: define}
	}
	return []spec{
		{name: "box ls", summary: "List your boxes.", listing: true, define: listBoxes},
		one("create", "Make a box, unless the thread has one.", createBox),
		one("show", "Describe a box.", plain(showBox)),
		one("start", "Start a stopped box.", plain(startBox)),
		one("stop", "End a box's processes and keep its files.", plain(stopBox)),
		one("rebuild", "Give a box's files a new container, from today's template.", plain(rebuildBox)),
		one("rm", "Delete a box, its files and its conversation.", removeBox),
	}
}

// changedBox reports on a box that a command has changed: as `box show` does with --json, and else in a line
// for a person at a terminal.
func changedBox(ctx context.Context, c *call) error {
	info, err := c.Boxes.Get(ctx, c.ref)
	switch {
	case err != nil:
		return err
	case c.json:
		return c.printJSON(boxView{Info: info}.toJSON())
	case c.Terminal != nil:
		c.notify("the box of thread %s is %s", info.Thread, boxState(info))
	}
	return nil
}

func createBox(flags *pflag.FlagSet) action {
	template := flags.String("template", "", "make it from the template `NAME`")
	snapshot := flags.String("snapshot", "", "fill its workspace from the snapshot `NAME`, in place of the template's layout")
	readManifest := manifestFlag(flags)
	ttl := ttlFlag(flags)
	labels := labelFlag(flags, "label it with `NAME=VALUE`; may be repeated")
	return func(ctx context.Context, c *call) error {
		manifest, err := readManifest(c)
		if err = cmp.Or(err, c.checkNotEmpty("template")); err != nil {
			return err
		}
		options := devbox.Options{Template: *template, Manifest: manifest, TTL: time.Duration(*ttl), Labels: labels}
		info, err := c.Boxes.Get(ctx, c.ref)
		if errors.Is(err, devbox.ErrNotFound) {
			if flags.Changed("snapshot") {
				return createFromSnapshot(ctx, c, *snapshot, options)
			}
			return openBox(ctx, c, options)
		}
		if err != nil {
			return err
		}
		if flags.Changed("snapshot") {
			c.notifyNotSeeded()
		} else if unmet := unmetOptions(options, info); unmet != "" {
			c.notify("thread %s has a box already, from the template %s; it is unchanged, and %s had no effect", info.Thread, info.Template, unmet)
		}
		return changedBox(ctx, c)
	}
}

// unmetOptions lists the flags that ask for something else than a box has.
func unmetOptions(options devbox.Options, info devbox.Info) string {
	unmet := map[string]bool{
		"--template": options.Template != "" && options.Template != info.Template,
		"--manifest": options.Manifest != nil,
		"--ttl":      options.TTL != 0 && options.TTL != info.DeleteAfter,
	}
	for name, value := range options.Labels {
		if has, ok := info.Labels[name]; !ok || has != value {
			unmet["--label"] = true
		}
	}
	maps.DeleteFunc(unmet, func(_ string, is bool) bool { return !is })
	return strings.Join(slices.Sorted(maps.Keys(unmet)), ", ")
}

// makingFailure is boxFailure for a command that fills or sets up a box, where a step's failure is the command's own.
func makingFailure(err error) error {
	if errors.Is(err, devbox.ErrSetup) {
		return &failure{status: statusFailed, code: "failed", err: err}
	}
	return boxFailure(err)
}

func startBox(ctx context.Context, c *call) error {
	return openBox(ctx, c, devbox.Options{Existing: true})
}

func openBox(ctx context.Context, c *call, options devbox.Options) error {
	box, err := c.open(ctx, options)
	if err != nil {
		return makingFailure(err)
	}
	box.Close()
	return changedBox(ctx, c)
}

func stopBox(ctx context.Context, c *call) error {
	if err := c.Boxes.Stop(ctx, c.ref, c.Stderr); err != nil {
		return boxFailure(err)
	}
	return changedBox(ctx, c)
}

func rebuildBox(ctx context.Context, c *call) error {
	if err := c.Boxes.Rebuild(ctx, c.ref, c.Stderr); err != nil {
		return makingFailure(err)
	}
	return changedBox(ctx, c)
}

func removeBox(flags *pflag.FlagSet) action {
	force := flags.Bool("force", false, "also end its logins and runs, skip before_stop, and succeed when there is no box")
	return func(ctx context.Context, c *call) error {
		err := c.Boxes.Remove(ctx, c.ref, *force, c.Stderr)
		if err != nil && (!*force || !errors.Is(err, devbox.ErrNotFound)) {
			return makingFailure(err)
		}
		if c.json {
			return c.printJSON(map[string]any{"thread": c.ref.Thread, "removed": err == nil})
		}
		return nil
	}
}
