// Package command holds the gateway's own commands: what `ssh agent@gateway COMMAND` runs.
// It knows nothing of SSH beyond a Session.
package command

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"devgate/devbox"
	"devgate/keys"
)

// Session is the caller of one command.
type Session struct {
	Identity keys.Identity
	// Thread is the thread of the login name.
	Thread string
	// LocalAddress is where the client connected to.
	LocalAddress string
	// Env holds the variables that the client has set, such as its locale.
	Env []string
	// Authorize returns an error unless the caller may do this.
	Authorize func(keys.Act) error
	// Origin holds the audit log's attributes for the key and the connection.
	Origin []any
	// Connections counts those of each owner. Evict ends an owner's, all but the caller's, and takes no new ones
	// until release.
	Connections func() map[string]int
	Evict       func(owner string, why error) (release func())
	// ShuttingDown tells whether the gateway has begun to end its sessions.
	ShuttingDown func() bool

	// Stdin is read only when the user asks for that, because CI often leaves it open.
	Stdin io.Reader
	// Stdout and Stderr are for text: with a terminal, they turn LF into CRLF. Each takes one writer at a time.
	Stdout, Stderr io.Writer
	// Terminal is nil unless the client asked for one.
	Terminal *Terminal
}

// Terminal is the client's terminal. Its input is not echoed or edited.
type Terminal struct {
	PTY devbox.PTY
	// Resized gives the newest size.
	Resized <-chan devbox.Window
	// Raw is Stdout without the change of line ends.
	Raw io.Writer
	// TakeInput stops the gateway from watching for Ctrl-C and Ctrl-D, and returns the keys as typed.
	TakeInput func() io.Reader
}

// spec describes one command.
type spec struct {
	name    string // one or two words
	usage   string // what follows the name and the flags
	summary string
	// words is the least and most positional words. With text, most is how many come before the text.
	least, most int
	// text means that the line ends in free text, which is not split into words.
	text bool
	// threadWord means that the first positional word, if any, names the thread.
	threadWord bool
	// anyThread means that the command does not act on the login name's thread, or checks that itself.
	anyThread bool
	// listing adds an admin's --all. Like anyThread, it leaves the threads of what is listed to the command.
	listing bool
	// unrestricted refuses a key with any restriction, and needs is what else the key must have.
	unrestricted bool
	needs        keys.Need
	// define adds the command's own flags and returns what it does. All take --help, --json, --thread and --owner.
	define func(flags *pflag.FlagSet) action
}

// action does a command. ctx ends when the client goes away.
type action func(ctx context.Context, c *call) error

// plain is define for a command with no flags of its own.
func plain(do action) func(*pflag.FlagSet) action {
	return func(*pflag.FlagSet) action { return do }
}

// call is one use of a command.
type call struct {
	*Services
	*Session
	name  string
	flags *pflag.FlagSet
	// ref is the box for the thread that the command names or implies: the caller's, or that of --owner.
	ref   devbox.Ref
	words []string
	// text is the free text, byte for byte.
	text string
	json bool
	// all and owner are the values of --all and --owner.
	all   bool
	owner string

	// These are for the audit log. target is the other owner that an admin acts on.
	line, box, target string
	onThread          bool
}

// commands lists every command, in the order of the help.
func commands() []spec {
	all := append([]spec{chatCommand(), runCommand()}, runsCommands()...)
	all = append(all, execCommand())
	all = append(all, boxCommands()...)
	all = append(all, snapshotCommands()...)
	all = append(all, termCommands()...)
	all = append(all, keyCommands()...)
	all = append(all, secretCommands()...)
	all = append(all, memoryCommands()...)
	all = append(all, usageCommands()...)
	all = append(all, ownerCommands()...)
	return append(all, templatesCommand(), whoamiCommand(), sshConfigCommand(), helpCommand())
}

// Run does the command in line, and returns its exit status.
func Run(ctx context.Context, services *Services, session *Session, line string) int {
	c := &call{Services: services, Session: session, ref: devbox.Ref{Thread: session.Thread}}
	status := 0
	if err := c.dispatch(ctx, line); err != nil {
		status = c.report(err)
	}
	if status == statusUsage && c.name == "secret set" {
		c.line = c.name + " …" // the mistake may be a value in a flag
	}
	c.audit().Info("command", "kind", "gateway", "line", c.line, "status", status, "target", c.target)
	return status
}

func (c *call) dispatch(ctx context.Context, line string) error {
	if strings.TrimSpace(line) == "" {
		if line = "help"; c.Terminal != nil {
			line = "chat"
		}
	}
	input := &scanner{rest: line}
	command, err := findCommand(input)
	c.line = loggedMistake(command, line)
	if err != nil {
		c.json = mentionsJSON(line)
		return err
	}
	thread := c.Thread
	c.flags = c.commonFlags(command, &thread)
	do := command.define(c.flags)
	c.words, c.text, err = parse(command, c.flags, input)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return c.printHelp(command.name)
	case err != nil:
		c.json = c.json || mentionsJSON(line)
		if command.name == "run" {
			c.runNotGiven(ctx, err)
		}
		return usageError("%v; usage: %s", err, command.synopsis())
	}
	if command.threadWord && len(c.words) > 0 {
		if c.flags.Changed("thread") && thread != c.words[0] {
			return usageError("the thread is named twice, as %.140q and %.140q; give one", thread, c.words[0])
		}
		thread = c.words[0]
	}
	c.name, c.line = command.name, loggedLine(command, line, c.text)
	if err := c.admit(command, thread); err != nil {
		return err
	}
	return c.audited(ctx, do)
}

func (c *call) commonFlags(command spec, thread *string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVar(thread, "thread", *thread, "act on `THREAD`, not on the login name's")
	flags.BoolVar(&c.json, "json", false, "print JSON")
	flags.StringVar(&c.owner, "owner", "", "as an admin, act for the owner `NAME`")
	if command.listing {
		flags.BoolVar(&c.all, "all", false, "as an admin, cover every owner")
	}
	return flags
}

func (s spec) synopsis() string {
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	if s.define(own); own.HasFlags() {
		return strings.TrimSpace(s.name + " [flags] " + s.usage)
	}
	return strings.TrimSpace(s.name + " " + s.usage)
}

// open returns the box of the call's thread, made or started if need be. The caller closes it.
func (c *call) open(ctx context.Context, options devbox.Options) (*devbox.Box, error) {
	options.Progress = c.Stderr
	box, err := c.Boxes.Open(ctx, c.ref, options)
	if err != nil {
		return nil, boxFailure(err)
	}
	c.box = box.Info().ID
	return box, nil
}
