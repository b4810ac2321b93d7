package command

import (
	"strings"
	"testing"
)

func TestOnlyQuotesAroundTheWholeTaskAreDropped(t *testing.T) {
	for text, want := range map[string]string{
		`"fix Bob's bug"`: `fix Bob's bug`,
		`'say "hi"'`:      `say "hi"`,
		`"'a'"`:           `'a'`,
		`""`:              ``,
		`"`:               `"`,
		`"a" or "b"`:      `"a" or "b"`,
		`'Bob's bug'`:     `'Bob's bug'`,
		`"a'`:             `"a'`,
		`"a" `:            `"a" `,
		"`a`":             "`a`",
	} {
		if got := unquote(text); got != want {
			t.Errorf("%s becomes %s; want %s", text, got, want)
		}
	}
}

func TestOnlyAFlagOfRunAtTheTasksEndIsWarnedOf(t *testing.T) {
	for text, want := range map[string]string{
		"fix it --json":             "--json",
		"fix it --timeout 5m":       "--timeout",
		"fix it --timeout=5m":       "--timeout",
		"fix it --thread a":         "--thread",
		"fix it --help":             "--help",
		"--new":                     "--new",
		"fix the --json flag":       "",
		"fix --timeout=5m handling": "",
		"add --verbose":             "",
		"make it new":               "",
	} {
		if got := trailingFlag(strings.Fields(text), runCommands(&Services{})[0].allFlags()); got != want {
			t.Errorf("%q warns of %q; want %q", text, got, want)
		}
	}
}
