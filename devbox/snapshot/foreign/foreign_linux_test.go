package foreign

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"devgate/internal/link/archive"
	"devgate/internal/testing/testrig"
)

var limits = archive.Limits{Entries: 100, Bytes: 64 << 20}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, &stderr)
	}
	return out
}

// wantImport imports and unpacks an archive, and checks what a script then prints.
func wantImport(t *testing.T, data []byte, script, want string) {
	t.Helper()
	var converted bytes.Buffer
	_, err := Convert(t.Context(), &converted, bytes.NewReader(data), Options{Limits: limits, Scratch: t.TempDir()})
	must(t, err)
	dir := t.TempDir()
	must(t, archive.Unpack(&converted, dir, archive.Options{OneUser: true, Notify: func(line string) { t.Error(line) }}))
	if got := strings.Join(strings.Fields(string(shell(t, dir, script))), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

const listModes = `find . -mindepth 1 -printf '%P:%y%m\n' | sort`

func TestArchivesOfGNUTarAndInfoZipAreRead(t *testing.T) {
	testrig.Need(t, "tar", "zip", "zstd")
	dir := t.TempDir()
	shell(t, dir, `umask 022; mkdir -p app/empty; echo one >app/run; chmod 750 app/run; ln -s run app/link; ln app/run app/twin
		echo two >app/holes; truncate -s 8M app/holes; touch -d @1600000000 app/run`)
	for script, links := range map[string]string{
		"tar cS .": "2 sparse", "tar czS app": "2 sparse", "tar cS --format=posix . | zstd": "2 sparse", "tar c --format=v7 app": "2",
		"tar cS --format=posix --sparse-version=0.1 -V label app app/run": "2 sparse",
		"find app -depth | tar c --no-recursion -T -":                     "2",
		"tar cz app; head -c 3 /dev/zero":                                 "2",
		"zip -qry ../a.zip app; cat ../a.zip":                             "1",
	} {
		t.Run(script, func(t *testing.T) {
			wantImport(t, shell(t, dir, script), listModes+`; cat app/link; head -c 4 app/holes; stat -c %s app/holes; stat -c '%Y %h' app/run
				test $(stat -c %b app/holes) -gt 100 || echo sparse`,
				"app/empty:d755 app/holes:f644 app/link:l777 app/run:f750 app/twin:f750 app:d755 one two 8388608 1600000000 "+links)
		})
	}
}

type member struct {
	tar.Header
	content string
}

func file(name, content string) member {
	return member{tar.Header{Name: name, Mode: 0o644, Uid: 501, Gid: 20, Size: int64(len(content))}, content}
}

func link(kind byte, name, target string) member {
	return member{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Uid: 501, Gid: 20}}
}

func makeTar(members ...member) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, m := range members {
		_ = w.WriteHeader(&m.Header)
		_, _ = io.WriteString(w, m.content)
	}
	_ = w.Close()
	return out.Bytes()
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

// makeZip writes a zip archive as Windows does, with no modes. Each file holds "text".
func makeZip(names ...string) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, name := range names {
		if f, _ := w.CreateHeader(&zip.FileHeader{Name: name}); !strings.HasSuffix(name, `\`) {
			_, _ = io.WriteString(f, "text")
		}
	}
	_ = w.Close()
	return out.Bytes()
}

func rawZip(header zip.FileHeader) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	_, _ = w.CreateRaw(&header)
	_ = w.Close()
	return out.Bytes()
}

func TestWhatMacOSAddsIsLeftOut(t *testing.T) {
	tagged := file("app/main", "code")
	tagged.PAXRecords = map[string]string{"LIBARCHIVE.xattr.com.apple.provenance": "AQIA", "SCHILY.xattr.com.apple.provenance": "\x01\x02\x00"}
	data := gzipped(makeTar(file("./._.", appleDouble+"x"), file("app/._main", appleDouble+"x"), tagged, file("app/._notes", "mine")))
	wantImport(t, append(data, make([]byte, 10240-len(data))...), listModes+"; cat app/._notes", "app/._notes:f644 app/main:f644 app:d755 mine")
	wantImport(t, makeZip("app/main", "__MACOSX/", "__MACOSX/app/._main"), listModes, "app/main:f644 app:d755")
}

func TestWindowsNamesBecomePathsWithUsableModes(t *testing.T) {
	wantImport(t, makeZip(`app\src\main.c`, `app\empty\`, "caf\x82.txt", "naïve"), listModes,
		"app/empty:d755 app/src/main.c:f644 app/src:d755 app:d755 café.txt:f644 naïve:f644")
}

func TestTheLaterOfTwoEntriesCountsAndFollowsNoLink(t *testing.T) {
	wantImport(t, makeTar(file("a", "old"), link(tar.TypeSymlink, "b", "a"), file("b", "new")), "cat a b", "oldnew")
}

func TestBadArchivesAreRefusedWithTheCause(t *testing.T) {
	good := makeTar(file("a", strings.Repeat("x", 512)), file("b", "x"))
	badSum := gzipped(good)
	badSum[len(badSum)-6]++
	many := make([]member, 101)
	for i := range many {
		many[i] = file(strings.Repeat("x", i+1), "")
	}
	device := zip.FileHeader{Name: "null"}
	device.SetMode(os.ModeDevice | os.ModeCharDevice)
	for i, c := range []struct {
		phrase string
		data   []byte
	}{
		{"leads out", makeTar(file("a/../../x", ""))},
		{"leads out", makeTar(file("/etc/x", ""))},
		{"leads out", makeTar(link(tar.TypeLink, "x", "../secret"))},
		{"leads out", makeZip(`..\x`)},
		{"leads out", makeZip(`C:\x`)},
		{"below a link", makeTar(link(tar.TypeSymlink, "out", "/tmp"), file("out/x", ""))},
		{"below a link", makeTar(link(tar.TypeSymlink, "out", ".."), link(tar.TypeLink, "twin", "out"), file("twin/deep/x", ""))},
		{"both a folder", makeTar(file("d/x", ""), link(tar.TypeSymlink, "d", "/tmp"))},
		{"both a folder", makeTar(link(tar.TypeSymlink, ".", "/tmp"))},
		{"not an earlier file", makeTar(link(tar.TypeSymlink, "etc", "/etc"), link(tar.TypeLink, "x", "etc/passwd"))},
		{"device", makeTar(link(tar.TypeChar, "null", ""))},
		{"device", rawZip(device)},
		{"max_entries", makeTar(many...)},
		{"max_size", makeTar(member{Header: tar.Header{Name: "bomb", Size: 1 << 50}})},
		{"max_size", rawZip(zip.FileHeader{Name: "bomb", UncompressedSize64: 1 << 63})},
		{"1 TiB of holes", shell(t, t.TempDir(), "truncate -s 2T holes; tar cS holes")},
		{"encrypted", rawZip(zip.FileHeader{Name: "x", Flags: 1})},
		{"method 9", rawZip(zip.FileHeader{Name: "x", Method: 9})},
		{"cut short", good[:1024]},
		{"cut short", good[:700]},
		{"cut short", gzipped(good)[:len(badSum)-4]},
		{"cut short", makeZip("a")[:60]},
		{"damaged", badSum},
		{"damaged", bytes.Replace(makeZip("a"), []byte("text"), []byte("test"), 1)},
		{"one archive at a time", bytes.Repeat(good, 2)},
		{"holds no files", makeTar()},
		{"stdin is empty", nil},
		{"not an archive", []byte("hello\n")},
		{"not an archive", gzipped(bytes.Repeat([]byte("hello\n"), 200))},
		{"xz", []byte("\xfd7zXZ\x00")},
		{"PowerShell", []byte("\xff\xfeP\x00K\x00")},
	} {
		scratch := t.TempDir()
		_, err := Convert(t.Context(), io.Discard, bytes.NewReader(c.data), Options{Limits: limits, Scratch: scratch})
		if err == nil || !strings.Contains(err.Error(), c.phrase) {
			t.Errorf("case %d: got %v, want %q", i, err, c.phrase)
		}
		if left, _ := os.ReadDir(scratch); len(left) > 0 {
			t.Errorf("case %d left %v", i, left)
		}
	}
}
