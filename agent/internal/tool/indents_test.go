package tool

import "testing"

func TestEditMayNotMixIndentsWhereThatBreaksTheFile(t *testing.T) {
	const tabbed, spaced, rule = "def f():\n\tx = 1\n", "def f():\n    x = 1\n", "all:\n\techo a\n"
	for _, c := range []struct {
		name, before, after string
		refused             bool
	}{
		{"a.py", tabbed, tabbed + "    y = 2\n", true},
		{"a.py", spaced, spaced + "\ty = 2\n", true},
		{"a.py", tabbed, spaced, false},
		{"a.py", tabbed, tabbed + "\ty = 2 + \\\n  3\n  # why\n  \r\n", false},
		{"a.py", tabbed + spaced, tabbed + spaced + spaced, false},
		{"a.c", tabbed, tabbed + "    y = 2\n", false},
		{"Makefile", rule, rule + "    echo b\n", true},
		{"Makefile", rule, "all:\n    echo a\n", true},
		{"a.mk", rule, "ifdef A\n  B := 1\n  C := 2\nendif\n" + rule, false},
		{"a.mk", "ifdef A\n  B := 1\nendif\n", "ifdef A\n  B := 1\nendif\n" + rule, false},
		{"a.yml", "a:\n  b: 1\n", "a:\n\tb: 1\n", true},
	} {
		d := &fileDraft{path: "/w/" + c.name, is: fileState{exists: true, text: c.before}}
		if err := d.update(func(string) (string, error) { return c.after, nil }); (err != nil) != c.refused {
			t.Errorf("in %s, %q to %q gives %v", c.name, c.before, c.after, err)
		}
	}
}
