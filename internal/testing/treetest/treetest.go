// Package treetest makes random trees of files for tests, and compares trees by what GNU find says of them.
package treetest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// Node is a file of a tree. Its kind is one of find's letters, or h for a hard link or s for a sparse file.
type Node struct {
	Kind       byte
	Name, Link string
	Mode       uint32
	UID, GID   int
	Time       unix.Timespec
	Size       int64
	// Writes are the offsets at which a sparse file has a little data.
	Writes []int64
}

var oddNames = []string{
	"a", "b", "-rf", " ", "two words", "new\nline", "tab\t", `back\slash`, `"'$(x)*?`, "\xff\xfe", "é", "e\u0301", "日本語", "...", ".hidden",
	"._a", "__MACOSX", "PaxHeader", "GNUSparseFile.0", "C:", "20 path=x\n", "\x1b[2J", strings.Repeat("n", 100), strings.Repeat("長", 85),
}

// Trees generates trees in which each node comes after its folder. The owner can read them all.
var Trees = rapid.Custom(func(t *rapid.T) []Node {
	var (
		nodes   []Node
		files   []string
		folders = []string{"."}
		used    = map[string]bool{}
		ids     = rapid.SampledFrom([]int{0, 0, 0, 7, 1234, 3_000_000})
	)
	for range rapid.IntRange(1, 30).Draw(t, "nodes") {
		n := Node{
			Kind: rapid.SampledFrom([]byte("dffdslhp")).Draw(t, "kind"),
			Name: filepath.Join(rapid.SampledFrom(folders).Draw(t, "folder"), rapid.SampledFrom(oddNames).Draw(t, "name")),
			Mode: rapid.SampledFrom([]uint32{0o644, 0o755, 0o400, 0o600, 0o777, 0o4755, 0o2750, 0o1777, 0o7511}).Draw(t, "mode"),
			UID:  ids.Draw(t, "uid"), GID: ids.Draw(t, "gid"),
			Time: unix.Timespec{
				Sec:  rapid.SampledFrom([]int64{1_700_000_000, 1_234_567_890, 0, -1, -86_400_000, 9_000_000_000}).Draw(t, "seconds"),
				Nsec: rapid.Int64Range(0, 999_999_999).Draw(t, "nanoseconds"),
			},
		}
		if used[n.Name] || n.Kind == 'h' && len(files) == 0 || len(n.Name) > 2000 {
			continue
		}
		switch used[n.Name] = true; n.Kind {
		case 'd':
			n.Mode |= 0o500
			folders = append(folders, n.Name)
		case 'f':
			n.Size = rapid.SampledFrom([]int64{0, 1, 511, 512, 513, 4096, 70_000, 300_000}).Draw(t, "size")
		case 's':
			n.Size = 2<<20 + rapid.Int64Range(0, 5000).Draw(t, "size")
			n.Writes = rapid.SliceOfN(rapid.SampledFrom([]int64{0, 4090, 1 << 20, n.Size - 10}), 0, 3).Draw(t, "writes")
		case 'l':
			n.Link = rapid.SampledFrom(append([]string{"/etc/passwd", "../../..", ".", "a//b/", strings.Repeat("x/", 400)}, oddNames...)).Draw(t, "target")
		case 'h':
			n.Link = rapid.SampledFrom(files).Draw(t, "file")
		}
		if nodes = append(nodes, n); n.Kind != 'd' {
			files = append(files, n.Name)
		}
	}
	return nodes
})

// Build makes the folder top with a tree in it. Only for root do the files get their owners.
func Build(top string, nodes []Node) error {
	err := os.MkdirAll(top, 0o755)
	for i, n := range nodes {
		switch path := filepath.Join(top, n.Name); n.Kind {
		case 'd':
			err = errors.Join(err, os.Mkdir(path, 0o700))
		case 'l':
			err = errors.Join(err, os.Symlink(n.Link, path))
		case 'h':
			err = errors.Join(err, unix.Linkat(unix.AT_FDCWD, filepath.Join(top, n.Link), unix.AT_FDCWD, path, 0))
		case 'p':
			err = errors.Join(err, unix.Mkfifo(path, 0o600))
		default:
			err = errors.Join(err, writeFile(path, n, byte(i)))
		}
	}
	for _, n := range slices.Backward(nodes) {
		path := filepath.Join(top, n.Name)
		if n.Kind == 'h' {
			continue
		}
		if os.Getuid() == 0 {
			err = errors.Join(err, os.Lchown(path, n.UID, n.GID))
		}
		if n.Kind != 'l' {
			err = errors.Join(err, unix.Chmod(path, n.Mode))
		}
		err = errors.Join(err, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{n.Time, n.Time}, unix.AT_SYMLINK_NOFOLLOW))
	}
	return err
}

func writeFile(path string, n Node, seed byte) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, offsets := n.Size, []int64{0}
	if n.Kind == 's' {
		size, offsets = 10, n.Writes
	}
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	copy(data, "\x00\x05\x16\x07") // as an AppleDouble file starts
	for _, at := range offsets {
		_, failed := file.WriteAt(data, at)
		err = errors.Join(err, failed)
	}
	return errors.Join(err, file.Truncate(n.Size))
}

// ListScript is a shell command that lists the working directory, for Parse.
const ListScript = `find . -printf '%p\0%y %m %U %G %T@ %n %s %b\0%l\0' && printf '\0' && find . -type f -exec md5sum -z {} +`

// Facts is what a copy must keep of a file.
type Facts struct {
	Kind, Time, Link, Sum string
	Mode                  uint32
	UID, GID, Links, Size int64
	Sparse                bool
}

// Listing has the facts of each name, which starts with "./" unless it is ".".
type Listing map[string]Facts

// Parse reads the output of ListScript.
func Parse(output string) Listing {
	listing, fields := Listing{}, strings.Split(output, "\x00")
	for ; fields[0] != ""; fields = fields[3:] {
		words := strings.Fields(fields[1])
		number := func(i, base int) int64 {
			n, _ := strconv.ParseInt(words[i], base, 64)
			return n
		}
		f := Facts{Kind: words[0], Mode: uint32(number(1, 8)), UID: number(2, 10), GID: number(3, 10), Time: words[4], Link: fields[2]}
		if f.Kind != "d" {
			f.Links, f.Size = number(5, 10), number(6, 10)
			f.Sparse = f.Size > 1<<20 && number(7, 10)*512 < f.Size/2
		}
		listing[fields[0]] = f
	}
	for _, line := range fields {
		if sum, name, ok := strings.Cut(line, "  "); ok {
			f := listing[name]
			f.Sum = sum
			listing[name] = f
		}
	}
	return listing
}

// Map returns a listing with each file's facts changed.
func (l Listing) Map(change func(*Facts)) Listing {
	changed := Listing{}
	for name, f := range l {
		change(&f)
		changed[name] = f
	}
	return changed
}

// Failer is a testing.TB or a *rapid.T.
type Failer interface {
	Helper()
	Fatalf(format string, arguments ...any)
}

// WantSame ends the test unless two listings are equal. what says which step made got.
func WantSame(t Failer, what string, got, want Listing) {
	t.Helper()
	names := maps.Clone(want)
	maps.Copy(names, got)
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if got[name] != want[name] {
			differences = append(differences, fmt.Sprintf("%q\n   got %+v\n  want %+v", name, got[name], want[name]))
		}
	}
	if len(differences) > 0 {
		t.Fatalf("%s changed %d of %d files:\n%s", what, len(differences), len(names), strings.Join(differences[:min(len(differences), 8)], "\n"))
	}
}
