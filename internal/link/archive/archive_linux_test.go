package archive_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"devgate/devbox/snapshot/foreign"
	"devgate/internal/link/archive"
	"devgate/internal/testing/testrig"
	"devgate/internal/testing/treetest"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25")
	_ = flag.Set("rapid.nofailfile", "true")
	m.Run()
}

var roomy = archive.Limits{Entries: 1000, Bytes: 1 << 30}

func must(t treetest.Failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func shell(t treetest.Failer, dir string, stdin []byte, script string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, bytes.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil || stderr.Len() > 0 {
		t.Fatalf("%s: %v\n%s", script, err, &stderr)
	}
	return string(out)
}

func list(t treetest.Failer, dir string) treetest.Listing {
	return treetest.Parse(shell(t, dir, nil, treetest.ListScript))
}

// own returns the options of a box whose user runs the test. Its notices go to said.
func own(said *strings.Builder) archive.Options {
	return archive.Options{
		User: archive.Owner{UID: os.Getuid(), GID: os.Getgid()}, OneUser: os.Getuid() != 0,
		Notify: func(line string) { said.WriteString(line + "\n") },
	}
}

func pack(t treetest.Failer, dir string, options archive.Options) []byte {
	t.Helper()
	var packed, copied bytes.Buffer
	must(t, archive.Pack(&packed, dir, options))
	_, err := archive.Copy(&copied, bytes.NewReader(packed.Bytes()), archive.Unlimited)
	must(t, err)
	if !bytes.Equal(packed.Bytes(), copied.Bytes()) {
		t.Fatalf("checking an archive changed it")
	}
	return packed.Bytes()
}

func TestRandomTreesComeBackIdentical(t *testing.T) {
	testrig.Need(t, "tar", "find", "md5sum")
	rapid.Check(t, func(r *rapid.T) {
		var said strings.Builder
		source := testrig.TempDir(t)
		must(r, treetest.Build(source, treetest.Trees.Draw(r, "tree")))
		want, packed := list(r, source), pack(r, source, own(&said))

		var imported bytes.Buffer
		_, err := foreign.Convert(t.Context(), &imported, bytes.NewReader(packed), foreign.Options{Limits: roomy, Scratch: t.TempDir()})
		must(r, err)
		for what, data := range map[string][]byte{"unpacking": packed, "importing": imported.Bytes()} {
			dir := testrig.TempDir(t)
			must(r, archive.Unpack(bytes.NewReader(data), dir, own(&said)))
			treetest.WantSame(r, what, list(r, dir), want)
		}
		dir := testrig.TempDir(t)
		shell(r, dir, packed, "tar -xp --warning=no-timestamp")
		treetest.WantSame(r, "GNU tar", list(r, dir), want)
		if said.Len() > 0 {
			r.Fatalf("needless notices: %s", &said)
		}
	})
}

func TestAnArchiveThatIsCutShortAnywhereIsRefused(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, nil, "echo text >file; echo data >sparse; truncate -s 9M sparse")
	packed := pack(t, dir, own(nil))
	for size := 0; size < len(packed); size += 128 {
		if _, err := archive.Copy(io.Discard, bytes.NewReader(packed[:size]), roomy); !errors.Is(err, archive.ErrCutShort) {
			t.Fatalf("the first %d of %d bytes gave %v", size, len(packed), err)
		}
	}
}

func TestWhatABoxSendsIsHeldToTheRules(t *testing.T) {
	link := tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "/tmp"}
	for phrase, headers := range map[string][]tar.Header{
		`"../x" is not a plain path`:     {{Name: "../x"}},
		`"/x" is not a plain path`:       {{Name: "/x"}},
		"lies below a link":              {link, {Name: "link/x"}},
		"both a folder and":              {link, {Name: "link/", Typeflag: tar.TypeDir}},
		`"." is both`:                    {{Name: ".", Typeflag: tar.TypeSymlink, Linkname: "/"}},
		"not an earlier file":            {link, {Name: "x", Typeflag: tar.TypeLink, Linkname: "link/secret"}},
		"is not a file, folder":          {{Name: "disk", Typeflag: tar.TypeBlock}},
		"snapshots.max_entries":          {{Name: "a"}, {Name: "b"}, {Name: "c"}},
		"snapshots.max_size":             {{Name: "a", Size: 1 << 40}},
		"longer than 255 bytes":          {{Name: strings.Repeat("x", 256)}},
		"longer than the limit of 16384": {{Name: strings.Repeat("x/", 9000) + "x"}},
	} {
		var sent bytes.Buffer
		w := tar.NewWriter(&sent)
		for _, header := range append([]tar.Header{{Name: "./", Typeflag: tar.TypeDir}}, headers...) {
			header.Format = tar.FormatPAX
			must(t, w.WriteHeader(&header))
		}
		_ = w.Close() // it lacks the content that one header promises
		if _, err := archive.Copy(io.Discard, &sent, archive.Limits{Entries: 3, Bytes: 1 << 20}); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}
}

func TestPathsLongerThanTheKernelTakesAndVeryManyHolesAreKept(t *testing.T) {
	source, target := t.TempDir(), t.TempDir()
	root, err := os.OpenRoot(source)
	must(t, err)
	defer root.Close()
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 25)
	must(t, errors.Join(root.MkdirAll(deep, 0o755), root.WriteFile(deep+"f", []byte("deep"), 0o644), root.Link(deep+"f", "link")))
	holes, err := root.Create("holes")
	must(t, err)
	defer holes.Close()
	for i := range int64(31_000) {
		_, err := holes.WriteAt([]byte{1}, i/2*(32<<10)+i%2*(8<<10))
		must(t, err)
	}
	from, to := io.Pipe()
	go func() { to.CloseWithError(archive.Pack(to, source, own(nil))) }()
	must(t, archive.Unpack(from, target, own(nil)))
	got := shell(t, target, nil, "cmp holes "+source+"/holes; cat link; find . -samefile link -printf ' %d'| wc -w; test $(du -m holes | cut -f1) -lt 250")
	if got != "deep2\n" {
		t.Errorf("got %q", got)
	}
}

// meddler runs a script when it is first written to, which is in the middle of the first large file.
type meddler struct {
	bytes.Buffer
	once   sync.Once
	meddle func()
}

func (m *meddler) Write(p []byte) (int, error) {
	m.once.Do(m.meddle)
	return m.Buffer.Write(p)
}

func TestFilesThatChangeOrVanishDoNotBreakAnArchive(t *testing.T) {
	source, target := testrig.TempDir(t), t.TempDir()
	shell(t, source, nil, "yes | head -c 2000000 >a; mkdir b c; touch b/f c/f d e; echo kept >z")
	socket, err := net.Listen("unix", filepath.Join(source, "socket"))
	must(t, err)
	defer socket.Close()
	var said strings.Builder
	out := &meddler{meddle: func() { shell(t, source, nil, ": >a; rm -r b c d e; ln -s /etc c; mkfifo e") }}
	must(t, archive.Pack(out, source, own(&said)))
	must(t, archive.Unpack(out, target, own(nil)))
	if got := shell(t, target, nil, "find . -printf '%p:%y\n' | sort | xargs; cat z"); got != "./a:f ./c:l ./e:p ./z:f .:d\nkept\n" {
		t.Errorf("got %q", got)
	}
	if !strings.Contains(said.String(), `"a" changed while being read`) {
		t.Errorf("the notices are %q", &said)
	}
}

func TestBindsAndExcludedNamesAreLeftAlone(t *testing.T) {
	source, target := t.TempDir(), t.TempDir()
	shell(t, source, nil, `mkdir -p .cache app/.cache app/dist dist mnt/theirs mnt/ours data
		touch .cache/f app/a.log app/main dist/f mnt/theirs/f mnt/ours/f data/f; ln -s /tmp way`)
	shell(t, target, nil, "mkdir -p mnt/ours way/in old/er; touch mnt/ours/mine mnt/stale way/in/mine old/er/f")
	var said strings.Builder
	options := own(&said)
	options.Binds, options.Exclude = []string{"mnt/theirs"}, []string{".cache/", "*.log", "/dist", "./data"}
	packed := pack(t, source, options)
	options.Binds = []string{"mnt/ours", "way/in"}
	must(t, archive.Unpack(bytes.NewReader(packed), target, options))
	got := shell(t, target, nil, "find . | sort | xargs")
	if want := ". ./app ./app/dist ./app/main ./mnt ./mnt/ours ./mnt/ours/mine ./way ./way/in ./way/in/mine\n"; got != want {
		t.Errorf("got  %qwant %q", got, want)
	}
	if want := `binds there: "mnt/ours" and 2 more`; !strings.Contains(said.String(), want) {
		t.Errorf("the notices are %q", &said)
	}
}
