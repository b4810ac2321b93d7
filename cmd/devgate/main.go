// Command devgate is an SSH gateway that gives each key and thread a box of its own, with a coding agent in it.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"devgate/internal/box/guest"
	"devgate/internal/config"
	"devgate/internal/link/wire"
)

// version is set by `make build`.
var version string

// failed marks an error of a command that was used correctly.
type failed struct{ error }

// oneLine takes the line breaks out of cobra's suggestions.
var oneLine = strings.NewReplacer("\n\nDid you mean this?\n\t", "; try ", "\n\t", " or ")

func main() {
	// A build without an embedded guest puts a copy of itself into boxes, under the guest's name.
	if strings.HasPrefix(filepath.Base(os.Args[0]), wire.GuestName) {
		os.Exit(guest.Main(os.Args[1:]))
	}
	command, err := rootCommand().ExecuteC()
	if err == nil {
		return
	}
	if _, ok := errors.AsType[failed](err); ok {
		for line := range strings.Lines(err.Error() + "\n") {
			fmt.Fprint(os.Stderr, "devgate: ", line)
		}
		os.Exit(1)
	}
	fmt.Fprintf(os.Stderr, "devgate: %s; see `%s --help`\n", oneLine.Replace(strings.TrimSpace(err.Error())), command.CommandPath())
	os.Exit(2)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "devgate",
		Short:         "An SSH gateway to devboxes, with a coding agent that works in them",
		Version:       buildVersion(),
		SilenceErrors: true, SilenceUsage: true,
	}
	root.AddCommand(serveCommand(), doctorCommand(), backupCommand(), restoreCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			fmt.Fprintf(command.OutOrStdout(), "devgate %s %s/%s\n", buildVersion(), runtime.GOOS, runtime.GOARCH)
		},
	})
	root.AddCommand(manualCommand())
	// As cobra makes it, it answers an unknown shell with its help and status 0, which a redirect would install.
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Args = cobra.ArbitraryArgs
	completion.RunE = func(*cobra.Command, []string) error { return errors.New("name a shell: bash, zsh, fish or powershell") }
	return root
}

func serveCommand() *cobra.Command {
	var settings config.Flags
	command := &cobra.Command{
		Use: "serve", Short: "Run the gateway", Args: cobra.NoArgs,
		Long: "Run the gateway. Flags beat DEVGATE_* variables, which beat the config file. None of them is needed.",
		RunE: func(command *cobra.Command, _ []string) error {
			if err := serve(command.Context(), settings); err != nil {
				return failed{err}
			}
			return nil
		},
	}
	addServeFlags(command, &settings)
	return command
}

func addServeFlags(command *cobra.Command, settings *config.Flags) {
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&settings.Config, "config", "", "read settings from this YAML `FILE`")
	flags.StringVar(&settings.Listen, "listen", "", "listen on `ADDR` (default 127.0.0.1:2222)")
	flags.StringVar(&settings.StateDir, "state-dir", "", "keep state in `DIR` (default $XDG_STATE_HOME/devgate)")
	flags.StringVar(&settings.AuthorizedKeys, "authorized-keys", "", "let in the keys in `FILE` (default: your own)")
	flags.StringVar(&settings.Backend, "backend", "", "run the default template's boxes on `NAME`: docker, podman, local, or one from the config")
	flags.StringVar(&settings.Image, "image", "", "make the default template's boxes from `IMAGE`")
	flags.StringVar(&settings.Bind, "bind", "", "have the agent work in place on `DIR`, which the default template's boxes can write")
	flags.BoolVar(&settings.NoIsolation, "no-isolation", false, "run local boxes without a sandbox, with all that this user can do")
	_ = command.RegisterFlagCompletionFunc("backend", cobra.FixedCompletions([]string{"docker", "podman", "local"}, cobra.ShellCompDirectiveNoFileComp))
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return strings.Trim(info.Main.Version, "()")
	}
	return version
}
