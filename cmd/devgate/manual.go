package main

import (
	_ "embed"
	"regexp"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

//go:embed manual.tmpl
var manualText string

// manualCommand prints the manual page for the packages. Its commands and flags are those of --help.
func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use: "manual", Hidden: true, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			page := template.Must(template.New("").Funcs(template.FuncMap{"roff": roff, "flags": flagsOf}).Parse(manualText))
			return page.Execute(command.OutOrStdout(), command.Root())
		},
	}
}

type manualFlag struct{ Name, Value, Usage string }

func flagsOf(command *cobra.Command) (flags []manualFlag) {
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if value, usage := pflag.UnquoteUsage(flag); !flag.Hidden {
			flags = append(flags, manualFlag{flag.Name, value, usage})
		}
	})
	return flags
}

// roff keeps text from being read as requests or escapes.
func roff(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "`", `\(ga`, "'", `\(aq`).Replace(strings.TrimSpace(text))
	return regexp.MustCompile(`(?m)^\.`).ReplaceAllString(text, `\&.`)
}
