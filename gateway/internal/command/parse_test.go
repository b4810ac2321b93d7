package command

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// parsed describes what parse makes of a line: the flags that were set, the words and the text.
func parsed(command spec, line string) (string, error) {
	flags := new(call).commonFlags(spec{}, new(string))
	flags.Int("count", 0, "")
	words, text, err := parse(command, flags, &scanner{rest: line})
	var set strings.Builder
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			fmt.Fprintf(&set, "%s=%s ", flag.Name, flag.Value)
		}
	})
	return fmt.Sprintf("%s%q <%s>", &set, words, text), err
}

func wantParsed(t *testing.T, command spec, cases map[string]string) {
	t.Helper()
	for line, want := range cases {
		if got, err := parsed(command, line); err != nil || got != want {
			t.Errorf("%q: got %s, %v, want %s", line, got, err, want)
		}
	}
}

func TestFreeTextIsKeptByteForByte(t *testing.T) {
	for _, text := range []string{
		"fix Bob's bug; then test", "pay $5 for `ls` and $(id)", "two  spaces\n\tand a line \r\n", `"open quote`, `back\slash\`,
		"ends in --json", "a -- b", "-", "- a list", "--- a rule", "-5 degrees", "\xff\x00 é",
	} {
		wantParsed(t, spec{text: true}, map[string]string{
			" " + text:                   "[] <" + text + ">",
			" --json --thread a " + text: "thread=a json=true [] <" + text + ">",
			" --count=3 -- " + text:      "count=3 [] <" + text + ">",
		})
		wantParsed(t, spec{text: true, least: 1, most: 1}, map[string]string{" name --json " + text: `json=true ["name"] <` + text + ">"})
	}
	wantParsed(t, spec{text: true}, map[string]string{
		"": "[] <>", " --": "[] <>", " -- --json": "[] <--json>", " --   indented": "[] <  indented>", " -- -- a": "[] <-- a>", " -- -h": "[] <-h>",
	})
}

func TestWordsAreUnquotedAndNeverExpanded(t *testing.T) {
	wantParsed(t, spec{most: 2}, map[string]string{
		"a\t\n b ":                  `["a" "b"] <>`,
		`'a b' "c'd"`:               `["a b" "c'd"] <>`,
		`a\ b ''`:                   `["a b" ""] <>`,
		`"\"\$\n" '\'`:              `["\"$\\n" "\\"] <>`,
		`$HOME;* ~`:                 `["$HOME;*" "~"] <>`,
		"a --json b":                `json=true ["a" "b"] <>`,
		"--json=false -- --json":    `json=false ["--json"] <>`,
		`--thread 'a b' --count -1`: `thread=a b count=-1 [] <>`,
		`--thread="a=b c"`:          `thread=a=b c [] <>`,
	})
}

func TestCheckTakesAllUpToTheDashes(t *testing.T) {
	for line, want := range map[string]string{
		"--check make  test --json -- a -- b":   "make  test --json|a -- b",
		"--check=test $x = 'a b'\n--\nfix":      "test $x = 'a b'|fix",
		`--check "$GO" test ./... -- it's`:      `"$GO" test ./...|it's`,
		`--check 'npm test -- --ci' -- fix`:     "npm test -- --ci|fix",
		"--check grep it's a--b --x --  spaced": "grep it's a--b --x| spaced",
	} {
		flags := runCommands(&Services{})[0].allFlags()
		_, text, err := parse(runCommands(&Services{})[0], flags, &scanner{rest: line})
		if got := flags.Lookup("check").Value.String() + "|" + text; got != want || err != nil {
			t.Errorf("%q gives %q, %v", line, got, err)
		}
	}
}

func TestWrongUsageNamesTheMistake(t *testing.T) {
	for line, want := range map[string]string{
		"": "an argument is missing", "a b": `"b" is one word too many`, "'a": "is not closed", "--thread 'a": "is not closed",
		"--jsn a": `no flag "--jsn"`, "a --thread": "--thread needs a value", "--thread --json a": "--thread needs a value",
		"--thread -- a": "--thread needs a value", "--count many a": `whole number, not "many"`, "--json=maybe a": "--json takes no value",
		"--\x1b[2J": `"--\x1b[2J"`,
	} {
		if _, err := parsed(spec{least: 1, most: 1}, line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", line, err, want)
		}
	}
	for _, line := range []string{"--help", "-h", "--json --help a"} {
		if _, err := parsed(spec{text: true}, line); !errors.Is(err, pflag.ErrHelp) {
			t.Errorf("%q: got %v, want the help", line, err)
		}
	}
}

func TestCommandsAreFoundByTheirExactNames(t *testing.T) {
	for _, command := range commands(&Services{}) {
		input := &scanner{rest: " " + strings.ReplaceAll(command.name, " ", " \t") + "  the rest"}
		if got, err := findCommand(commands(&Services{}), input); err != nil || got.name != command.name || input.rest != "  the rest" {
			t.Errorf("%s: got %q, %v, and the rest %q", command.name, got.name, err, input.rest)
		}
	}
	for line, topic := range map[string]string{"--help": "", "-h": "", "box --help": "box"} {
		input := &scanner{rest: line}
		if got, err := findCommand(commands(&Services{}), input); err != nil || got.name != "help" || input.rest != topic {
			t.Errorf("%s: got %q, %v, and the topic %q", line, got.name, err, input.rest)
		}
	}
	for _, line := range []string{"ls", "Run a", "run;id", "'run", "box", "box l", "box ls;id", "box --json", "boxls"} {
		if got, err := findCommand(commands(&Services{}), &scanner{rest: line}); err == nil || classify(err).status != statusUsage {
			t.Errorf("%s: got %q, %v, want wrong usage", line, got.name, err)
		}
	}
}
