package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"devgate/devbox"
	"devgate/keys"
)

func termCommands() []spec {
	named := func(verb, usage, summary string, define func(*pflag.FlagSet) action) spec {
		var needs keys.Need
		if verb != "read" && verb != "kill" {
			needs = keys.NeedPTY
		}
		return spec{
			needs: needs, name: "term " + verb, usage: usage, summary: summary, least: 1, most: 1, text: verb == "start" || verb == "send",
			define: func(flags *pflag.FlagSet) action {
				do := define(flags)
				return func(ctx context.Context, c *call) error {
					if err := devbox.CheckTerminalName(c.words[0]); err != nil {
						return usageError("%v", err)
					}
					return do(ctx, c)
				}
			},
		}
	}
	return []spec{
		{name: "term ls", summary: "List the box's terminals, the agent's among them.", define: plain(listTerminals)},
		named("attach", "NAME", `Show a terminal, or a new shell. Needs ssh -t; Ctrl-\ d detaches.`, plain(attachTerminal)),
		named("start", "NAME [COMMAND]", "Start a terminal that outlives connections.", startTerminal),
		named("read", "NAME", "Print a terminal's scrollback and screen as text.", readTerminal),
		named("send", "NAME TEXT", "Type TEXT and Enter into a terminal.", sendToTerminal),
		named("kill", "NAME", "End a terminal and its processes.", plain(killTerminal)),
	}
}

type terminalJSON struct {
	Name         string  `json:"name"`
	State        string  `json:"state"`
	ExitCode     *int    `json:"exit_code"`
	Command      string  `json:"command"`
	Foreground   string  `json:"foreground"`
	Columns      int     `json:"columns"`
	Rows         int     `json:"rows"`
	Clients      int     `json:"clients"`
	CreatedAt    string  `json:"created_at"`
	LastOutputAt string  `json:"last_output_at"`
	Text         *string `json:"text,omitempty"`
}

func toTerminalJSON(t devbox.Terminal) terminalJSON {
	out := terminalJSON{
		Name: t.Name, State: "running", Command: t.Command, Foreground: t.Foreground, Columns: t.Columns, Rows: t.Rows,
		Clients: t.Clients, CreatedAt: timestamp(time.Now().Add(-t.Age)), LastOutputAt: timestamp(time.Now().Add(-t.Quiet)),
	}
	if t.Exit != nil {
		out.State, out.ExitCode = "exited", &t.Exit.Code
	}
	return out
}

// terminalPTY is the same for every client, since programs talk to the box's emulator.
func (c *call) terminalPTY() devbox.PTY {
	const utf8Input = 42 // RFC 8160
	pty := devbox.PTY{Term: "xterm-256color", Modes: map[uint8]uint32{utf8Input: 1}}
	if c.Terminal != nil {
		pty.Window = c.Terminal.PTY.Window
	}
	return pty
}

func listTerminals(ctx context.Context, c *call) error {
	terminals, err := c.Boxes.Terminals(ctx, c.ref)
	if err != nil && !errors.Is(err, devbox.ErrNotFound) {
		return boxFailure(err)
	}
	if c.json {
		all := make([]terminalJSON, len(terminals))
		for i, t := range terminals {
			all[i] = toTerminalJSON(t)
		}
		return c.printJSON(all)
	}
	rows := [][]string{{"NAME", "STATE", "CLIENTS", "LAST OUTPUT", "COMMAND"}}
	for _, t := range terminals {
		state, command := "running", "(shell)"
		if t.Exit != nil {
			state = fmt.Sprintf("exited (%d)", t.Exit.Code)
		}
		if t.Command != "" {
			command = t.Command
		} else if t.Foreground != "" {
			command = t.Foreground
		}
		rows = append(rows, []string{t.Name, state, strconv.Itoa(t.Clients), ago(time.Now().Add(-t.Quiet)), fmt.Sprintf("%.60s", command)})
	}
	return c.printTable(rows)
}

func readTerminal(flags *pflag.FlagSet) action {
	count := flags.Int("lines", 0, "print only the last `N` lines")
	return func(ctx context.Context, c *call) error {
		if *count < 0 {
			return usageError("--lines takes a number from 1 up, or 0 for all")
		}
		t, text, err := c.Boxes.ReadTerminal(ctx, c.ref, c.words[0])
		if errors.Is(err, fs.ErrNotExist) {
			return err
		} else if err != nil {
			return boxFailure(err)
		}
		if lines := strings.SplitAfter(text, "\n"); *count > 0 && *count < len(lines) {
			text = strings.Join(lines[len(lines)-1-*count:], "")
		}
		if c.json {
			out := toTerminalJSON(t)
			out.Text = &text
			return c.printJSON(out)
		}
		if _, err = io.WriteString(c.Stdout, text); err == nil && t.Exit != nil {
			c.notifyEnded(*t.Exit)
		}
		return err
	}
}

func (c *call) notifyEnded(exit devbox.Exit) {
	c.notify("the terminal %s has ended with status %d", c.words[0], exit.Code)
}

func startTerminal(flags *pflag.FlagSet) action {
	where := defineSurroundings(flags)
	return func(ctx context.Context, c *call) error {
		command, err := where.command(c.text, c.Env)
		if err != nil {
			return err
		}
		pty := c.terminalPTY()
		command.PTY = &pty
		box, err := c.open(ctx, devbox.Options{})
		if err != nil {
			return err
		}
		defer box.Close()
		return c.changedTerminal(box.As(where.user).StartTerminal(ctx, c.words[0], command))
	}
}

func sendToTerminal(flags *pflag.FlagSet) action {
	raw := flags.Bool("raw", false, "do not end TEXT with Enter")
	return func(ctx context.Context, c *call) error {
		typed := []byte(c.text)
		if !*raw {
			typed = append(typed, '\r')
		}
		box, err := c.openRunning(ctx)
		if err != nil {
			return err
		}
		defer box.Close()
		return c.changedTerminal(box.WriteTerminal(ctx, c.words[0], typed))
	}
}

func killTerminal(ctx context.Context, c *call) error {
	box, err := c.openRunning(ctx)
	if err != nil {
		return err
	}
	defer box.Close()
	return c.changedTerminal(box.KillTerminal(ctx, c.words[0]))
}

// openRunning opens the box for a terminal that must exist, which it cannot in a new or stopped one.
func (c *call) openRunning(ctx context.Context) (*devbox.Box, error) {
	info, err := c.Boxes.Get(ctx, c.ref)
	if err != nil {
		return nil, err
	}
	if !info.Running {
		return nil, &failure{statusFailed, "not_found", fmt.Errorf("there is no terminal %s: the box is stopped", c.words[0])}
	}
	return c.open(ctx, devbox.Options{Existing: true})
}

func (c *call) changedTerminal(t devbox.Terminal, err error) error {
	if err != nil || !c.json {
		return err
	}
	return c.printJSON(toTerminalJSON(t))
}
