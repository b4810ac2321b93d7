package treecopy

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"
)

func folder(name string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o7777}
}
func file(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o7777} }
func link(name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
}

func TestAHostileArchiveLeavesOnlyWhatIsSafe(t *testing.T) {
	top, end := folder(Top), file(endName)
	huge := file("copy/huge")
	huge.Size = maxBytes + 1
	for name, c := range map[string]struct {
		headers []tar.Header
		err     error
		want    []string
	}{
		"dots":           {headers: []tar.Header{top, file("copy/../x"), end}, err: errBroken},
		"parent":         {headers: []tar.Header{top, folder("copy/.."), end}, err: errBroken},
		"absolute":       {headers: []tar.Header{top, file("/x"), end}, err: errBroken},
		"no top":         {headers: []tar.Header{file("copy/x"), end}, err: errBroken},
		"empty":          {headers: []tar.Header{end}, err: errBroken},
		"no end":         {headers: []tar.Header{top, file("copy/x")}, err: errBroken},
		"through a link": {headers: []tar.Header{top, link("copy/l", "."), link("copy/l/up", ".."), end}, err: errBroken},
		"over a link":    {headers: []tar.Header{top, link("copy/l", "x"), file("copy/l"), end}, err: fs.ErrExist},
		"huge":           {headers: []tar.Header{top, huge}, err: errTooLarge},
		"odd entries": {
			headers: []tar.Header{
				top, file("copy/f"), folder("copy/d"), link("copy/d/top", ".."), link("copy/d/out", "../.."), link("copy/chain", "d/top/.."),
				link("copy/root", "/"), {Name: "copy/device", Typeflag: tar.TypeChar}, {Name: "copy/hard", Typeflag: tar.TypeLink, Linkname: "copy/f"}, end,
			},
			want: []string{"a", "a/b", "a/b/d", "a/b/d/top", "a/b/f"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var stream bytes.Buffer
			archive := tar.NewWriter(&stream)
			for _, header := range c.headers {
				if err := archive.WriteHeader(&header); err != nil {
					t.Fatal(err)
				}
			}
			root, err := os.OpenRoot(t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			defer root.Close()
			if _, err := (Destination{Folder: root, Name: "a/b"}).Receive(&stream); !errors.Is(err, c.err) {
				t.Errorf("got %v, want %v", err, c.err)
			}
			var got []string
			err = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
				if err != nil || path == "." {
					return err
				}
				got = append(got, path)
				info, err := root.Lstat(path)
				if err == nil && entry.Type() != fs.ModeSymlink && info.Mode()&^fs.ModeDir&^0o755 != 0 {
					t.Errorf("%s has the mode %v", path, info.Mode())
				}
				return err
			})
			if err != nil || !slices.Equal(got, c.want) {
				t.Errorf("got %v and %v, want %v", got, err, c.want)
			}
		})
	}
}
