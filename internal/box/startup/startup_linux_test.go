package startup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"devgate/internal/link/wire"
)

func TestExportsAddToTheBoxsOwnVariables(t *testing.T) {
	before, pinned := []string{"PATH=/opt/bin:/usr/bin", "LANG=C", "MODE=dev", "no_proxy=a,b"}, []string{"MODE=dev", "no_proxy=a,b"}
	for _, c := range []struct{ report, want string }{
		{"PATH=/nvm:/opt/bin:/usr/bin:/last LANG=de NEW=1", "PATH=/nvm:/opt/bin:/usr/bin:/last LANG=de NEW=1"},
		{"PATH=/nvm:/usr/local/bin:/usr/bin:/last", "PATH=/nvm:/opt/bin:/usr/bin:/usr/local/bin:/last"},
		{"PATH=/only", "PATH=/only:/opt/bin:/usr/bin"},
		{"PATH=:/a:/a:/opt/bin:/usr/bin", "PATH=/a:/opt/bin:/usr/bin"},
		{"MODE=development no_proxy=a,b,c", "no_proxy=a,b,c"},
		{"BASH_ENV=/x BASH_FUNC_ls%%=() SSH_AUTH_SOCK=/x PWD=/x HOME=/x", ""},
		{"LARGE=" + strings.Repeat("x", wire.MaxExports) + " SMALL=\xff", "SMALL=\xff"},
	} {
		report := strings.ReplaceAll(c.report, " ", "\x00")
		if got := strings.Join(Exports(report+ReportEnd, before, pinned), " "); got != c.want {
			t.Errorf("%.80s gives %.80s; want %s", c.report, got, c.want)
		}
		if got := Exports(report+"\x00", before, pinned); got != nil {
			t.Errorf("a report without its end gives %.80q", got)
		}
	}
}

func TestFilesChangeWithAllThatDecidesTheExports(t *testing.T) {
	home := t.TempDir()
	write := func(name, text string) {
		t.Helper()
		path := filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(".bashrc", `[ -s "$NVM_DIR/nvm.sh" ] && \. "$NVM_DIR/nvm.sh" # loads nvm`+"\n# . ~/commented\nif true; then source ~/first; fi\n")
	write("first", ". ${HOME}/second\n. ~/first\n")
	write(".local/bin/old", "")
	for name, counts := range map[string]bool{
		".profile": true, ".nvm/nvm.sh": true, ".nvm/alias/default": true, "second": true, ".bashrc.d/a": true, "bin/tool": true,
		"commented": false, "notes.txt": false, ".local/bin/new": false, ".zshrc": false,
	} {
		files := FindFiles("/bin/bash", []string{"HOME=" + home, "NVM_DIR=" + home + "/.nvm"})
		if write(name, "x"); files.Changed() != counts {
			t.Errorf("after %s is written, Changed is %t", name, !counts)
		}
	}
}

func FuzzExports(f *testing.F) {
	f.Add("PATH=/a:/bin\x00A=b\x00. ~/x\n")
	f.Fuzz(func(t *testing.T, text string) {
		env := Exports(text+ReportEnd, []string{"PATH=/bin"}, nil)
		if len(strings.Join(env, "\x00")) > wire.MaxExports || slices.ContainsFunc(env, func(pair string) bool { return strings.IndexByte(pair, '=') < 1 }) {
			t.Errorf("the exports are %q", env)
		}
		for _, path := range expand(sourced(text), map[string]string{"HOME": "/home"}) {
			if !filepath.IsAbs(path) || len(path) > wire.MaxStartupPath {
				t.Errorf("it would watch %q", path)
			}
		}
	})
}

// BenchmarkChanged is what start-up files add to each command, at the most.
func BenchmarkChanged(b *testing.B) {
	home := b.TempDir()
	if err := os.Mkdir(home+"/.bashrc.d", 0o700); err != nil {
		b.Fatal(err)
	}
	for i := range wire.MaxStartupFiles {
		if err := os.WriteFile(home+"/.bashrc.d/"+strconv.Itoa(i), nil, 0o600); err != nil {
			b.Fatal(err)
		}
	}
	files := FindFiles("/bin/bash", []string{"HOME=" + home})
	for b.Loop() {
		if files.Changed() {
			b.Fatal("the files have changed")
		}
	}
}
