package patch

import (
	"fmt"
	"strings"
	"testing"
)

func TestAddedLinesTakeTheIndentationOfTheFile(t *testing.T) {
	const tabs, spaces = "def f():\n\tx = 1\n\treturn x\n", "class A:\n    def f():\n        x\n"
	for _, c := range []struct{ name, text, body, want string }{
		{"spaces for tabs", tabs, "-    x = 1\n+    x = 2", "def f():\n\tx = 2\n\treturn x\n"},
		{"a deeper level", tabs, "-    x = 1\n+    if y:\n+\n+        x = 2", "def f():\n\tif y:\n\n\t\tx = 2\n\treturn x\n"},
		{"a level further out", "\t\tx\n", "         x\n+    y\n+z", "\t\tx\n\ty\nz\n"},
		{"before the line that tells", tabs, " def f():\n+  y\n   x = 1", "def f():\n\ty\n\tx = 1\n\treturn x\n"},
		{"tabs for spaces", spaces, "-\t\tx\n+\t\tif y:\n+\t\t\tx", "class A:\n    def f():\n        if y:\n            x\n"},
		{"a patch that is moved left", spaces, " def f():\n-    x\n+    if y:\n+        x", "class A:\n    def f():\n        if y:\n            x\n"},
		{"a patch that is moved right", "a\n  b\n", "     a\n       b\n+        c\n+    d", "a\n  b\n    c\nd\n"},
		{"two spaces for four", spaces, "   def f():\n     x\n+      y\n+z", spaces + "            y\nz\n"},
		{"alignment after tabs", "\t/*\n\t * a\n", "     /*\n      * a\n+     * b", "\t/*\n\t * a\n\t * b\n"},
		{"a recipe", "all:\r\n\ta\r\n", " all:\n     a\n+    b", "all:\r\n\ta\r\n\tb\r\n"},
		{"only the ends differ", "\ta \n  \n", " \ta\n \n+   b", "\ta \n  \n   b\n"},
		{"an anchor without its indentation", spaces, "@@ def f\n+        y", "class A:\n    def f():\n        y\n        x\n"},
	} {
		if got, err := update(c.text, c.body); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestIndentationIsNeverGuessed(t *testing.T) {
	const tabs, spaces = "class A:\n\tdef f():\n\t\tx\n", "class A:\n    def f():\n        x\n"
	for _, c := range []struct{ name, text, body string }{
		{"two levels as one", tabs, " def f():\n x\n+y"},
		{"half a level", tabs, "     def f():\n+      y"},
		{"moved or narrower", spaces, "     x\n+y"},
		{"moved or narrower, with tabs", tabs, "     x\n+y"},
		{"kept lines that lack their mark", spaces, "    def f():\n        x\n+        y"},
		{"left of the margin", "a\n  b\n", "   a\n     b\n+c"},
		{"uneven levels", spaces, " class A:\n   def f():\n       x\n+    y"},
		{"spaces at an anchor with tabs", tabs, "@@ def f():\n+        y"},
		{"spaces after a change that shows tabs", tabs + "def g():\n\tz\n", "-        x\n@@\n def g():\n+    y"},
		{"tabs at an anchor with spaces", spaces, "@@ \tdef f():\n+\t\ty"},
	} {
		if got, err := update(c.text, c.body); err == nil || !strings.Contains(err.Error(), "indentation") {
			t.Errorf("%s: got %q, %v", c.name, got, err)
		}
	}
}

func TestManyLooseChangesApply(t *testing.T) {
	for _, form := range []string{"@@\n-%[2]s  \n+new\n", "@@\n-%[2]s\n+new\n\n", "@@ line %[1]d\n-%[2]s\n+new\n"} {
		var before, after, body strings.Builder
		for i := range 20_000 {
			line := fmt.Sprintf("line %d of a file whose lines all differ", i)
			before.WriteString(line + "\n")
			if i%5 == 1 {
				fmt.Fprintf(&body, form, i-1, line)
				line = "new"
			}
			after.WriteString(line + "\n")
		}
		if got, err := update(before.String()+"\n", body.String()); got != after.String()+"\n" || err != nil {
			t.Errorf("%q: got %.100q, %v", form, got, err)
		}
	}
}

func FuzzPatchIsAppliedOrRefused(f *testing.F) {
	f.Add("def f():\n\tx\n\t\ty\n", "@@ def\n-    x\n+        z\n         y")
	f.Add("a\r\n\xff", " a\n+b\n*** End of File\n*** Add File: g\n+c")
	f.Fuzz(func(t *testing.T, text, body string) {
		got, err := update(text, body)
		if err == nil && !strings.Contains("\n"+body, "\n-") && len(got) < len(text)-len("\r\n") {
			t.Errorf("%q became %q, though the patch removes nothing", text, got)
		}
	})
}
