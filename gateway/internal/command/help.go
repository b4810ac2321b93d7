package command

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
)

func helpCommand() spec {
	return spec{
		name: "help", usage: "[COMMAND]", summary: "List the commands, or explain one.", most: 2, anyThread: true,
		define: plain(func(_ context.Context, c *call) error { return c.printHelp(strings.Join(c.words, " ")) }),
	}
}

const helpIntroduction = `Usage: ssh agent[+THREAD]@GATEWAY COMMAND
       ssh THREAD@GATEWAY            a shell in that thread's box

Each thread has a box of its own, made on first use. sftp, scp, rsync, git and
port forwarding reach it under either login name.

`

// printHelp explains a command, a group such as "box", or all of them.
func (c *call) printHelp(topic string) error {
	var chosen []spec
	for _, command := range commands() {
		if topic == "" || command.name == topic || strings.HasPrefix(command.name, topic+" ") {
			chosen = append(chosen, command)
		}
	}
	switch {
	case len(chosen) == 0:
		return usageError("there is no command %.60q; `help` lists them", topic)
	case c.json:
		return c.printHelpJSON(chosen)
	case chosen[0].name == topic:
		_, err := fmt.Fprintf(c.Stdout, "Usage: %s\n\n%s\n\nFlags:\n%s",
			chosen[0].synopsis(), chosen[0].summary, chosen[0].allFlags().FlagUsagesWrapped(100))
		return err
	case topic == "":
		_, _ = io.WriteString(c.Stdout, helpIntroduction)
	}
	rows := make([][]string, len(chosen))
	for i, command := range chosen {
		rows[i] = []string{"  " + command.name + " " + command.usage, command.summary}
	}
	if err := c.printTable(rows); err != nil {
		return err
	}
	_, err := io.WriteString(c.Stdout, "\nEvery command takes --help, --json and --thread THREAD.\nAn admin may add --owner NAME, and to listings --all.\n")
	return err
}

func (s spec) allFlags() *pflag.FlagSet {
	flags := new(call).commonFlags(s, new(string))
	s.define(flags)
	return flags
}

func (c *call) printHelpJSON(chosen []spec) error {
	type entry struct {
		Name    string   `json:"name"`
		Usage   string   `json:"usage"`
		Summary string   `json:"summary"`
		Flags   []string `json:"flags"`
	}
	entries := make([]entry, len(chosen))
	for i, command := range chosen {
		entries[i] = entry{Name: command.name, Usage: command.synopsis(), Summary: command.summary}
		command.allFlags().VisitAll(func(flag *pflag.Flag) { entries[i].Flags = append(entries[i].Flags, "--"+flag.Name) })
	}
	return c.printJSON(entries)
}
