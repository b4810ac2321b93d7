package pipefail

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

var cases = []struct {
	script string
	status int
	output string
}{
	{"(echo failed; exit 2) | tail", 2, "failed\n"},
	{"echo a | (cat; exit 3) | cat | cat", 3, "a\n"},
	{"(exit 3) | (exit 4) | cat", 4, ""},
	{"echo a | cat && echo b|cat;echo c|cat", 0, "a\nb\nc\n"},
	{"no-such-program 2>/dev/null | cat", 127, ""},
	{"sh -c 'kill -PIPE $$' | cat", 141, ""},

	{"yes | head -n 1", 0, "y\n"},
	{"yes | cat | grep -q y", 0, ""},
	{"seq 100000 | grep -q 5", 0, ""},
	{"(trap '' PIPE; yes 2>/dev/null; exit 1) | head -n 1", 0, "y\n"},
	{"while echo y; do sleep 0.1; done | head -n 1", 0, "y\n"},
	{"yes | (head -n 1; exit 5)", 5, "y\n"},
	{"(echo ok; exit 1) | grep -q ok", 1, ""},
	{"(seq 100000 && exit 6) | head -n 1", 6, "1\n"},
	{"( (while echo y; do sleep 0.1; done) & exit 8) | head -n 1", 8, "y\n"},
	{"(echo ok; sleep 8; exit 7) | grep -q ok", 7, ""},
	{"PATH=/nowhere; /usr/bin/yes | read -r line", 0, ""},
	{"PATH=/nowhere; (exit 3) | :", 3, ""},

	{"false | cat || echo caught", 0, "caught\n"},
	{"! echo a | grep -q b", 0, ""},
	{"! echo a | cat | grep -q a", 1, ""},
	{"if false | cat; then exit 1; fi", 0, ""},
	{"x=$(false | cat)", 1, ""},
	{"echo \"`echo a | tr a b`\" $(echo c|cat)|cat", 0, "b c\n"},
	{"f() { echo \"$1\" | cat; false | cat; }; f a", 1, "a\n"},
	{"true | { false | cat; }", 1, ""},
	{"set -eu; { false; echo on; } | cat; echo on", 1, ""},
	{"set -e; yes | head -n 1; echo on", 0, "y\non\n"},
	{"(exit 3); echo $? | cat", 0, "3\n"},
	{"IFS=e; cat <<END | tr a b\na|\nEND\ntrue | cat <<END\nc\nEND", 0, "b|\nc\n"},
	{"echo a | # why\n cat \\\n | cat # so", 0, "a\n"},
	{"exec 9>&1 8>&1; { echo a >&9; echo b >&8; } | >/dev/null cat", 0, "a\nb\n"},
	{"case a in a|b) echo 'é|' | cat;; esac", 0, "é|\n"},
	{"! { time false | cat | cat; } 2>/dev/null", 0, ""},
	{"echo a | cat & wait", 0, "a\n"},
	{"(echo a >&2; exit 2) |& tr a b", 2, "b\n"},
}

func TestPipelineFailsWithAnyCommandThatWasNotCutShort(t *testing.T) {
	// All start before any is awaited, since a few mostly wait.
	checks := map[string]func(*testing.T){}
	for _, shell := range []string{"sh", "dash", "bash", "busybox sh"} {
		checks[shell] = startCases(t, strings.Fields(shell))
	}
	for shell, check := range checks {
		t.Run(shell, check)
	}
}

func startCases(t *testing.T, argv []string) (check func(*testing.T)) {
	outputs, commands := make([]strings.Builder, len(cases)), make([]*exec.Cmd, len(cases))
	for i, c := range cases {
		script, err := Rewrite(c.script)
		if err != nil {
			t.Fatalf("%s: %v", c.script, err)
		}
		commands[i] = exec.CommandContext(t.Context(), argv[0], append(argv[1:], "-c", script)...)
		commands[i].Stdout, commands[i].Stderr = &outputs[i], &outputs[i]
		if err := commands[i].Start(); err != nil && !errors.Is(err, exec.ErrNotFound) {
			t.Fatal(err)
		}
	}
	return func(t *testing.T) {
		testrig.Need(t, argv[0])
		for i, c := range cases {
			_ = commands[i].Wait()
			if status := commands[i].ProcessState.ExitCode(); status != c.status || outputs[i].String() != c.output {
				t.Errorf("%s\ngives %d and %q; want %d and %q", c.script, status, &outputs[i], c.status, c.output)
			}
		}
	}
}

func TestScriptThatCannotBeWatchedIsRefused(t *testing.T) {
	for _, script := range []string{"true |", "a | (b", strings.Repeat("a|", 201) + "a", "a 3>a 4>a 5>a 6>a 7>a 8>a | b"} {
		if _, err := Rewrite(script); err == nil {
			t.Errorf("%.40s is taken", script)
		}
	}
}

func FuzzRewriteKeepsTheLines(f *testing.F) {
	for _, c := range cases {
		f.Add(c.script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		if got, err := Rewrite(script); err == nil && strings.Count(got, "\n") != strings.Count(script, "\n") {
			t.Errorf("%q becomes %q", script, got)
		}
	})
}
