package command

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"devgate/devbox"
)

func boxCommands() []spec {
	one := func(verb, flags, summary string, define func(*pflag.FlagSet) action) spec {
		return spec{name: "box " + verb, usage: flags + "[THREAD]", summary: summary, most: 1, threadWord: true, define: define}
	}
	return []spec{
		{name: "box ls", summary: "List your boxes.", define: plain(listBoxes)},
		one("create", "[flags] ", "Make a box, unless the thread has one.", createBox),
		one("show", "", "Describe a box.", plain(showBox)),
		one("start", "", "Start a stopped box.", plain(startBox)),
		one("stop", "", "End a box's processes and keep its files.", plain(stopBox)),
		one("rm", "[flags] ", "Delete a box, its files and its conversation.", removeBox),
	}
}

type boxJSON struct {
	ID        string `json:"id"`
	Thread    string `json:"thread"`
	State     string `json:"state"`
	Template  string `json:"template"`
	Backend   string `json:"backend"`
	Image     string `json:"image,omitempty"`
	CreatedAt string `json:"created_at"`
	UsedAt    string `json:"last_used_at"`
}

func toBoxJSON(info devbox.Info) boxJSON {
	return boxJSON{
		ID: info.ID, Thread: info.Thread, State: boxState(info), Template: info.Template, Backend: info.Backend,
		Image: info.Image, CreatedAt: timestamp(info.Created), UsedAt: timestamp(info.Used),
	}
}

func boxState(info devbox.Info) string {
	if info.Running {
		return "running"
	}
	return "stopped"
}

func listBoxes(ctx context.Context, c *call) error {
	infos, err := c.Boxes.List(ctx, c.ref.Owner)
	if err != nil {
		return err
	}
	if c.json {
		boxes := make([]boxJSON, len(infos))
		for i, info := range infos {
			boxes[i] = toBoxJSON(info)
		}
		return c.printJSON(boxes)
	}
	rows := [][]string{{"THREAD", "STATE", "TEMPLATE", "BACKEND", "LAST USED"}}
	for _, info := range infos {
		rows = append(rows, []string{info.Thread, boxState(info), info.Template, info.Backend, ago(info.Used)})
	}
	return c.printTable(rows)
}

func showBox(ctx context.Context, c *call) error {
	info, err := c.Boxes.Get(ctx, c.ref)
	if err != nil {
		return err
	}
	if c.json {
		return c.printJSON(toBoxJSON(info))
	}
	rows := [][]string{{"Thread", info.Thread}, {"State", boxState(info)}, {"Template", info.Template}, {"Backend", info.Backend}}
	if info.Image != "" {
		rows = append(rows, []string{"Image", info.Image})
	}
	return c.printTable(append(rows,
		[]string{"Isolation", info.Isolation.Summary},
		[]string{"Created", timestamp(info.Created)},
		[]string{"Last used", ago(info.Used)},
		[]string{"ID", info.ID},
	))
}

// changedBox reports on a box that a command has changed: as `box show` does with --json, and else in a line
// for a person at a terminal.
func changedBox(ctx context.Context, c *call) error {
	if c.json {
		return showBox(ctx, c)
	}
	if c.Terminal != nil {
		if info, err := c.Boxes.Get(ctx, c.ref); err == nil {
			c.notify("the box of thread %s is %s", info.Thread, boxState(info))
		}
	}
	return nil
}

func createBox(flags *pflag.FlagSet) action {
	template := flags.String("template", "", "make it from the template `NAME`")
	return func(ctx context.Context, c *call) error {
		info, err := c.Boxes.Get(ctx, c.ref)
		if errors.Is(err, devbox.ErrNotFound) {
			return openBox(ctx, c, devbox.Options{Template: *template})
		}
		if err != nil {
			return err
		}
		if *template != "" && *template != info.Template {
			c.notify("thread %s has a box already, from the template %s; it is unchanged", info.Thread, info.Template)
		}
		return changedBox(ctx, c)
	}
}

func startBox(ctx context.Context, c *call) error {
	return openBox(ctx, c, devbox.Options{Existing: true})
}

func openBox(ctx context.Context, c *call, options devbox.Options) error {
	box, err := c.open(ctx, options)
	if err != nil {
		return err
	}
	box.Close()
	return changedBox(ctx, c)
}

func stopBox(ctx context.Context, c *call) error {
	if err := c.Boxes.Stop(ctx, c.ref); err != nil {
		return boxFailure(err)
	}
	return changedBox(ctx, c)
}

func removeBox(flags *pflag.FlagSet) action {
	force := flags.Bool("force", false, "also end its logins and runs, and succeed when there is no box")
	return func(ctx context.Context, c *call) error {
		err := c.Boxes.Remove(ctx, c.ref, *force)
		if err != nil && (!*force || !errors.Is(err, devbox.ErrNotFound)) {
			return boxFailure(err)
		}
		if c.json {
			return c.printJSON(map[string]any{"thread": c.ref.Thread, "removed": err == nil})
		}
		return nil
	}
}
