package backendtest

import (
	"io"
	"io/fs"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"devgate/devbox"
)

func readFile(t *testing.T, box *devbox.Box, path string) string {
	t.Helper()
	file, _, err := box.OpenFile(patient(t), path)
	must(t, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	must(t, err)
	return string(content)
}

func testFileRoundTrip(t *testing.T, box *devbox.Box) {
	const path = "new/folders/it's a $name\n é"
	ctx := patient(t)
	for _, size := range []int{3 << 20, 1, 0} {
		content := randomBytes(size)
		must(t, box.WriteFile(ctx, path, content))
		equal(t, "the content is the same", readFile(t, box, box.Home()+"/"+path) == string(content), true)
		info, err := box.Stat(ctx, path)
		must(t, err)
		equal(t, "size", info.Size, int64(size))
		equal(t, "mode", info.Mode, 0o644)
	}
	_, err := box.Stat(ctx, "absent")
	is(t, "Stat", err, fs.ErrNotExist)
	_, _, err = box.OpenFile(ctx, "absent")
	is(t, "OpenFile", err, fs.ErrNotExist)
}

func testWriteIsAtomic(t *testing.T, box *devbox.Box) {
	const size = 256 << 10
	ctx := patient(t)
	write := func(letter rune) error {
		return box.WriteFile(ctx, "atomic/file", []byte(strings.Repeat(string(letter), size)))
	}
	must(t, write('a'))
	var writers errgroup.Group
	for _, letter := range "bcdefghi" {
		writers.Go(func() error { return write(letter) })
	}
	done := make(chan error, 1)
	go func() { done <- writers.Wait() }()
	for len(done) == 0 {
		if content := readFile(t, box, "atomic/file"); content == "" || strings.Count(content, content[:1]) != size {
			t.Fatalf("a reader saw a part of a write, of %d bytes", len(content))
		}
	}
	must(t, <-done)
	equal(t, "the folder", sh(t, box, "ls -A atomic"), "file\n")
}

func testWriteKeepsModeAndLinks(t *testing.T, box *devbox.Box) {
	ctx := patient(t)
	sh(t, box, "mkdir links; cd links; echo old > script; chmod 750 script; ln -s script link; ln -s made dangling; ln -s loop loop")
	must(t, box.WriteFile(ctx, "links/link", []byte("new\n")))
	must(t, box.WriteFile(ctx, "links/dangling", []byte("made\n")))
	equal(t, "the files", sh(t, box, "cd links; stat -c %a script; readlink link; readlink dangling; cat script made"), "750\nscript\nmade\nnew\nmade\n")
	if box.WriteFile(ctx, "links/loop", nil) == nil {
		t.Error("a link to itself was written")
	}
}

func testSpecialFiles(t *testing.T, box *devbox.Box) {
	ctx := patient(t)
	sh(t, box, "mkdir folder; mkfifo fifo")
	for path, want := range map[string]string{"fifo": "not a regular file", "folder": "is a folder"} {
		_, _, readErr := box.OpenFile(ctx, path)
		for _, err := range []error{readErr, box.WriteFile(ctx, path, randomBytes(1<<20))} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got the error %v, want %q", path, err, want)
			}
		}
	}
	sh(t, box, "test -p fifo && test -d folder")
}

func testOtherUser(t *testing.T, box *devbox.Box, hasUsers bool) {
	ctx, other := patient(t), box.As("carol")
	if _, err := other.Start(ctx, devbox.Script("true")); err == nil {
		t.Error("a command ran as a user who does not exist")
	}
	if other.WriteFile(ctx, "by-carol", nil) == nil {
		t.Error("a file was written as a user who does not exist")
	}
	if !hasUsers {
		return
	}
	sh(t, box, `echo carol:x:1234:1234::/tmp/carol:/bin/sh >> /etc/passwd; echo crew:x:77:carol >> /etc/group
		mkdir /tmp/carol; cd /tmp/carol; chown 1234 .; echo secret > private; chmod 600 private; echo fixed > roots; ln -s private link`)
	equal(t, "carol", sh(t, other, "id -u; id -G; echo $HOME; grep CapEff /proc/self/status"), "1234\n1234 77\n/tmp/carol\nCapEff:\t0000000000000000\n")
	_, _, err := other.OpenFile(ctx, "/tmp/carol/link")
	is(t, "reading root's file", err, fs.ErrPermission)
	is(t, "replacing root's file in her own folder", other.WriteFile(ctx, "/tmp/carol/roots", nil), fs.ErrPermission)
	is(t, "writing in root's folder", other.WriteFile(ctx, "/etc/new", nil), fs.ErrPermission)
	_, _, err = other.OpenFile(ctx, "/proc/1/environ")
	is(t, "reading the guest's token", err, fs.ErrPermission)

	must(t, other.WriteFile(ctx, "/tmp/carol/own/file", []byte("hers")))
	must(t, box.WriteFile(ctx, "/tmp/carol/own/file", []byte("root's edit")))
	equal(t, "owners", sh(t, box, "cd /tmp/carol; stat -c %u:%g own own/file"), "1234:1234\n1234:1234\n")
	equal(t, "root's own rights afterwards", readFile(t, box, "/tmp/carol/private"), "secret\n")
}
