package patch

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func update(text, body string) (string, error) {
	files, err := Parse("*** Begin Patch\n*** Update File: f\n" + body + "\n*** End Patch")
	if err != nil {
		return "", err
	}
	return files[0].Apply(text)
}

func TestUpdatesLandWhereTheyAreMeant(t *testing.T) {
	const functions = "def a():\n  x\ndef ab():\n  x\ndef b(n):\n  x\n  y\n"
	for _, c := range []struct{ name, text, body, want string }{
		{"an exact match before a loose one", " a\na \na\n", "-a\n+b", " a\na \nb\n"},
		{"trailing space before leading", " a\na \n", "-a\n+b", " a\nb\n"},
		{"kept lines keep their bytes", "\t“a” – b\u00a0c \nx\n", "   \"a\" - b c\n-x\n+y", "\t“a” – b\u00a0c \ny\n"},
		{"stray bytes", "é\xe9\nx\n", " é\ufffd\n-x\n+y", "é\xe9\ny\n"},
		{"an anchor", functions, "@@ def ab():\n-  x", strings.Replace(functions, "ab():\n  x", "ab():", 1)},
		{"two anchors", "A\nf\nx\nB\nf\nx\n", "@@ B\n@@ f\n-x", "A\nf\nx\nB\nf\n"},
		{"the start of an anchor", "def ab():\nx\ndef a():\nx\n", "@@ def a\n-x", "def ab():\nx\ndef a():\n"},
		{"an anchor given again as a line", "f\nx\n", "@@ f\n f\n-x", "f\n"},
		{"one anchor for two changes", "f\nx\ny\n", "@@ f\n-x\n@@ f\n-y", "f\n"},
		{"an insertion at an anchor", "a\nb\n", "@@ a\n+x", "a\nx\nb\n"},
		{"an insertion without a place", "a\n\nb\n", "@@\n+x\n", "a\n\nb\nx\n"},
		{"the end of the file", "a\nb\na\n", "-a\n+c\n*** End of File", "a\nb\nc\n"},
		{"gaps between changes", "a\nb\nc\n", "\n@@\n-a\n+A\n\n@@\n-c\n+C\n", "A\nb\nC\n"},
		{"an empty line that lost its space", "a\n\nb\n", " a\n\n-b", "a\n\n"},
		{"a unified header", "a\nb\n", "@@ -7,2 +7,2 @@ x\n a\n-b\n\\ No newline at end of file\n+c", "a\nc\n"},
		{"no last line end", "a\r\nb", " b\n+c", "a\r\nb\r\nc"},
		{"a lone CR at the end", "a\r\nb\r", "-a\n+c", "c\r\nb\r"},
		{"an empty file", "", "+a", "a\n"},
		{"markers as content", "*** End Patch\n@@\n", " *** End Patch\n-@@\n+*** Add File: x", "*** End Patch\n*** Add File: x\n"},
	} {
		if got, err := update(c.text, c.body); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestWrongUpdatesSayWhatToDo(t *testing.T) {
	for body, want := range map[string]string{
		" a\n-x":                     `"x" where line 2 of the file is "b"`,
		"-x":                         `"x" was not found`,
		"-c\n@@\n-a":                 "change 2: its lines come before",
		"@@ x\n-a":                   "after @@ was not found",
		"-a\n*** End of File":        "not the last",
		"@@ -1,0 +2 @@\n+x":          "line numbers are not used",
		"a\n-b":                      "line 3 of the patch",
		" a":                         "changes nothing",
		"-a\n*** Rename File: x":     "*** Add File: path",
		"-a\n*** Add File: x\nplain": "must start with +",
	} {
		if got, err := update("a\nb\nc\n", body); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q, %v; want %q", body, got, err, want)
		}
	}
}

func TestQuadraticSearchEnds(t *testing.T) {
	line := strings.Repeat("x", 1000) + "\n"
	_, err := update(strings.Repeat(line, 10_000), strings.Repeat(" "+line, 5000)+"-y")
	if err == nil || !strings.Contains(err.Error(), "alike") {
		t.Errorf("got %v", err)
	}
}

func TestWrappersAreTakenOff(t *testing.T) {
	const body = " *** Begin Patch \r\n*** Add File: a b \r\n+x\r\n\r\n+y\r\n\r\n*** Delete File: c\n*** Update File: d\n*** Move to: e\n*** End Patch "
	for _, form := range []string{"\n%s\n", "<<'EOF'\n%s\nEOF\n", "apply_patch <<\"PATCH\"\n%s\nPATCH", "```diff\n%s\n```"} {
		files, err := Parse(fmt.Sprintf(form, body))
		if got := fmt.Sprint(files); got != "[{Add a b x\n\ny\n  []} {Delete c   []} {Update d  e []}]" {
			t.Errorf("%q: got %q, %v", form, got, err)
		}
	}
	for _, text := range []string{"", "*** Begin Patch", "*** Begin Patch\n*** End Patch", "*** Begin Patch\n*** Add File: a\n+cut", "<<EOF\nEOF"} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func check(t *testing.T, property func(*rapid.T)) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_, _, _ = seed.Value.Set("1"), flag.Set("rapid.checks", "1000"), flag.Set("rapid.nofailfile", "true")
	}
	rapid.Check(t, property)
}

func TestPatchMakesExactlyTheChangeThatItDescribes(t *testing.T) {
	check(t, func(t *rapid.T) {
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "choice") }
		var before, after, body strings.Builder
		// The first line is replaced, so that there is always a change.
		lineEnd := pick("\n", "\r\n")
		before.WriteString("old" + lineEnd)
		after.WriteString("new" + lineEnd)
		body.WriteString("-old\n+new\n")
		skipped, indent, step := false, 0, pick("\t", "  ", "    ")
		for i := range rapid.IntRange(0, 30).Draw(t, "lines") {
			text := fmt.Sprint(pick("", "*** ", "@@ ", "+", "-", "é\xff"), i)
			kind := pick("skip", " ", "-", "+")
			if kind == "+" && !skipped {
				body.WriteString("+" + strings.Repeat(step, indent) + text + "\n")
				after.WriteString(strings.Repeat("\t", indent) + text + lineEnd)
				continue
			}
			lineEnd = pick("\n", "\r\n")
			indent = rapid.IntRange(0, 1).Draw(t, "level")
			line := strings.Repeat("\t", indent) + text + pick("", "  ") + lineEnd
			before.WriteString(line)
			if kind != "-" {
				after.WriteString(line)
			}
			if kind == "skip" || kind == "+" {
				skipped = true
				continue
			}
			if skipped {
				body.WriteString("@@\n")
			}
			body.WriteString(kind + strings.Repeat(step, indent) + text + pick("", " ") + "\n")
			skipped = false
		}
		if got, err := update(before.String(), body.String()); got != after.String() || err != nil {
			t.Fatalf("%q with\n%s\ngives %q, %v; want %q", &before, &body, got, err, &after)
		}
	})
}

func TestAnyPatchIsRefusedOrKeepsTheLinesThatItDoesNotRemove(t *testing.T) {
	check(t, func(t *rapid.T) {
		draw := func(from ...string) string {
			return strings.Join(rapid.SliceOfN(rapid.SampledFrom(from), 0, 8).Draw(t, "lines"), "\n")
		}
		text := draw("a", "b", "keep", "", "\r", " ")
		got, err := update(text, draw("@@", "@@ a", "@@ keep", " a", " keep", "-a", "-b", "-", "+c", "", " ", "*** End of File", "*** Move to: g"))
		if err == nil && strings.Count(got, "keep") != strings.Count(text, "keep") {
			t.Fatalf("%q became %q", text, got)
		}
	})
}
