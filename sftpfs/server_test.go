//go:build linux

package sftpfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"
)

// wellFormed returns a request of each type. Handles 0 and 1 are files, and 2 is a directory.
func wellFormed() [][]byte {
	h, a := handleNumber(0), encode(uint32(attrExtended|attrSize|attrOwner|attrMode|attrTimes), at(3), -1, -1, 0o750, 1, 2, 1, "k", "v")
	return [][]byte{
		packet(fxpOpen, 1, "a", readWrite|openCreate, a), packet(fxpOpen, 1, "b", readWrite|openCreate, a), packet(fxpOpendir, 1, "."),
		packet(fxpWrite, 1, h, at(0), "data"), packet(fxpRead, 1, h, at(0), 10), packet(fxpReaddir, 1, handleNumber(2)),
		packet(fxpStat, 1, "a"), packet(fxpLstat, 1, "a"), packet(fxpFstat, 1, h), packet(fxpSetstat, 1, "a", a), packet(fxpFsetstat, 1, h, a),
		packet(fxpMkdir, 1, "d", a), packet(fxpRmdir, 1, "d"), packet(fxpSymlink, 1, "a", "l"), packet(fxpReadlink, 1, "l"),
		packet(fxpRealpath, 1, "l"), packet(fxpRename, 1, "l", "m"), packet(fxpRemove, 1, "m"),
		packet(fxpExtended, 1, extHardlink, "a", "c"), packet(fxpExtended, 1, extPosixRename, "c", "e"),
		packet(fxpExtended, 1, extStatVFS, "."), packet(fxpExtended, 1, extFstatVFS, h), packet(fxpExtended, 1, extFsync, h),
		packet(fxpExtended, 1, extLsetstat, "a", withMode(0o600)), packet(fxpExtended, 1, extLimits), packet(fxpExtended, 1, extExpandPath, "~"),
		packet(fxpExtended, 1, extCopyData, h, at(0), at(0), handleNumber(1), at(0)), packet(fxpExtended, 1, extHome, ""),
		packet(fxpExtended, 1, extUsersGroups, string(encode(0)), string(encode(0))), packet(fxpClose, 1, h),
	}
}

func greeted(packets ...[]byte) []byte {
	return append(packet(fxpInit, protocolVersion), slices.Concat(packets...)...)
}

// serveAll runs a session in this process, and returns its replies, which must be whole.
func serveAll(t *testing.T, in io.Reader) ([]reply, error) {
	t.Helper()
	var out bytes.Buffer
	served := Serve(in, &out, unwatched{})
	var replies []reply
	for out.Len() > 0 {
		r, err := readReply(&out)
		check(t, err)
		replies = append(replies, r)
	}
	return replies, served
}

func TestEveryRequestIsAnsweredBeforeACleanEnd(t *testing.T) {
	for _, chop := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
		t.Chdir(place{}.newHome(t))
		replies, err := serveAll(t, chop(bytes.NewReader(greeted(wellFormed()...))))
		if err != nil || len(replies) != 1+len(wellFormed()) {
			t.Fatalf("%d replies to %d requests, and error %v", len(replies), 1+len(wellFormed()), err)
		}
		for i, r := range replies[1:] {
			if r.kind == fxpStatus && status(r.uint32()) != statusOK {
				t.Errorf("%q failed: %q", wellFormed()[i], r.rest)
			}
		}
	}
	if replies, err := serveAll(t, strings.NewReader("")); err != nil || replies != nil {
		t.Errorf("no input gave %v, %v", replies, err)
	}
}

func TestRequestWithAMissingFieldEndsTheSessionWithoutEffect(t *testing.T) {
	home := place{}.newHome(t)
	t.Chdir(home)
	for _, whole := range wellFormed() {
		for size := lengthSize; size < len(whole); size++ {
			cut := slices.Clone(whole[:size])
			setLength(cut)
			replies, err := serveAll(t, bytes.NewReader(greeted(cut, packet(fxpMkdir, 2, "after", noAttrs()))))
			if err == nil || len(replies) != 1 {
				t.Fatalf("%q gave %d replies and error %v", cut, len(replies), err)
			}
		}
	}
	if left := tree(home); len(left) != 1 {
		t.Errorf("malformed requests made %q", left[1:])
	}
}

func TestMalformedStreamEndsWithItsCause(t *testing.T) {
	t.Chdir(place{}.newHome(t))
	stat := packet(fxpStat, 1, ".")
	for _, c := range []struct {
		input   []byte
		replies int
		cause   string
	}{
		{stat, 0, "must start with SSH_FXP_INIT"},
		{packet(fxpInit), 0, "middle of a field"},
		{[]byte("Welcome to the box\n"), 0, "from 1 to 262144"},
		{greeted(stat, []byte(encode(maxPacket+1))), 2, "a packet of 262145 bytes"},
		{greeted(stat, stat[:2]), 2, "middle of a packet"},
		{greeted(stat, stat[:len(stat)-1]), 2, "middle of a packet"},
		{greeted(stat, packet(fxpRemove, 1, "a\x00b")), 2, "NUL"},
		{greeted(packet(fxpMkdir, 1, "d", uint32(attrExtended), -1)), 1, "middle of a field"},
		{greeted(packet(fxpExtended, 1, extUsersGroups, "12345", "")), 1, "middle of a field"},
	} {
		replies, err := serveAll(t, bytes.NewReader(c.input))
		if err == nil || !strings.Contains(err.Error(), c.cause) || len(replies) != c.replies {
			t.Errorf("%q gave %d replies and error %v; want %d and %q", c.input, len(replies), err, c.replies, c.cause)
		}
	}
}

func TestUnknownTypeIsPassedOver(t *testing.T) {
	replies, err := serveAll(t, bytes.NewReader(greeted(packet(99, 1, "x"), packet(fxpStat, 2, "."))))
	if err != nil || len(replies) != 2 || replies[1].id != 2 {
		t.Errorf("got %v, %v; want only the stat's reply", replies, err)
	}
}

func TestFailedWriteEndsTheSession(t *testing.T) {
	r, w := io.Pipe()
	check(t, r.Close())
	if err := Serve(bytes.NewReader(greeted(packet(fxpRealpath, 1, "."))), w, unwatched{}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, want the writer's error", err)
	}
}

func TestHandlesAreBoundedAndClosedAtTheEnd(t *testing.T) {
	t.Chdir(place{}.newHome(t))
	check(t, os.WriteFile("kept", []byte("content"), 0o600))
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(entries)
	}
	before, limit := descriptors(), handleLimit()
	replies, err := serveAll(t, bytes.NewReader(greeted(
		packet(fxpExtended, 1, extLimits),
		packet(fxpOpendir, 1, "."),
		bytes.Repeat(packet(fxpOpen, 1, "kept", openRead, noAttrs()), limit-1),
		packet(fxpOpen, 1, "kept", openWrite|openTruncate, noAttrs()),
		packet(fxpOpendir, 1, "."),
		packet(fxpClose, 1, handleNumber(1)),
		packet(fxpOpen, 1, "kept", openRead, noAttrs()),
	)))
	check(t, err)
	if _, announced := replies[1].take(24), replies[1].uint64(); announced != uint64(limit) || limit > maxHandles {
		t.Errorf("%d handles announced, %d allowed", announced, limit)
	}
	var kinds []byte
	for _, r := range replies[len(replies)-5:] {
		kinds = append(kinds, r.kind)
	}
	if want := []byte{fxpHandle, fxpStatus, fxpStatus, fxpStatus, fxpHandle}; !bytes.Equal(kinds, want) {
		t.Errorf("the replies around the limit are %v, want %v", kinds, want)
	}
	if content, _ := os.ReadFile("kept"); string(content) != "content" {
		t.Errorf("a refused open left %q", content)
	}
	if after := descriptors(); after != before {
		t.Errorf("%d descriptors before the session and %d after", before, after)
	}
}

func TestTransfersDoNotAllocatePerRequest(t *testing.T) {
	t.Chdir(place{}.newHome(t))
	const rounds = 200
	round := append(packet(fxpWrite, 1, handleNumber(0), at(0), pattern(40_000)), packet(fxpRead, 1, handleNumber(0), at(0), maxData)...)
	input := greeted(packet(fxpOpen, 1, "file", readWrite|openCreate, noAttrs()), bytes.Repeat(round, rounds))
	if n := testing.AllocsPerRun(3, func() { check(t, Serve(bytes.NewReader(input), io.Discard, unwatched{})) }); n > rounds/4 {
		t.Errorf("%v allocations for %d reads and writes", n, rounds)
	}
}

func (p place) ours(t *testing.T) *client {
	c := p.connect(t, ourServer(t))
	c.hello(protocolVersion)
	return c
}

func (r reply) path() string {
	if r.kind != fxpName || r.uint32() != 1 {
		return fmt.Sprintf("a reply of type %d: %q", r.kind, r.rest)
	}
	return r.name()
}

// Older releases of OpenSSH answer with the wrong user's directory, so they cannot be the standard.
func TestHomeDirectoryIsTheNamedUsers(t *testing.T) {
	me, err := user.Current()
	check(t, err)
	other, err := user.LookupId("1")
	check(t, err)
	c := place{}.ours(t)
	for name, want := range map[string]string{"": me.HomeDir, me.Username: me.HomeDir, other.Username: other.HomeDir} {
		if got := c.ext(extHome, name).path(); got != want {
			t.Errorf("the home of %q is %q, want %q", name, got, want)
		}
	}
}

func TestImageNeedsNoUserDatabaseOrProc(t *testing.T) {
	needMounts(t)
	t.Setenv("USER", "")
	c := place{mounts: "mount -t tmpfs none /etc; mount -t tmpfs none /proc"}.ours(t)
	c.want(statusOK, fxpFsetstat, c.open("file", openWrite|openCreate), withTimes(0, 86400*40))
	c.want(statusOK, fxpExtended, extLsetstat, "file", withMode(0o600))
	const want = "-rw-------    1 0        0               0 Feb "
	if got := c.list("."); len(got) != 3 || !strings.Contains(got[2], want) {
		t.Errorf("the listing is %q, want a line with %q", got, want)
	}
	for _, got := range []string{c.ext(extHome, "").path(), c.ext(extExpandPath, "~").path()} {
		if got != c.home {
			t.Errorf("home is %q, want %q", got, c.home)
		}
	}
}

func TestCopyOntoTheSameFileIsRefusedUnderAnyName(t *testing.T) {
	c := place{}.ours(t)
	c.put("file", "content")
	c.want(statusFailure, fxpExtended, extCopyData, c.open("file", openRead), at(0), at(7), c.open("./file", openWrite|openAppend), at(0))
	c.wantContent("file", "content")
}

// Releases of OpenSSH disagree on this status: 9.2 has Failure, and 10.5 No such file.
func TestCopyNeedsTwoFileHandles(t *testing.T) {
	c := place{}.ours(t)
	file := c.open("file", readWrite|openCreate)
	for _, other := range []string{"", handleNumber(99), c.call(fxpOpendir, ".").handle()} {
		c.want(statusFailure, fxpExtended, extCopyData, file, at(0), at(0), other, at(0))
		c.want(statusFailure, fxpExtended, extCopyData, other, at(0), at(0), file, at(0))
	}
}

func TestCopyReportsAFailureInItsLastChunk(t *testing.T) {
	c := place{}.ours(t)
	c.put("file", "content")
	c.want(statusFailure, fxpExtended, extCopyData, c.open("file", openRead), at(0), at(7), c.open("/dev/full", openWrite), at(0))
}

func TestListingFollowsARenamedDirectory(t *testing.T) {
	c := place{}.ours(t)
	c.want(statusOK, fxpMkdir, "old", noAttrs())
	c.put("old/file", "")
	h := c.call(fxpOpendir, "old").handle()
	c.want(statusOK, fxpRename, "old", "new")
	if r := c.call(fxpReaddir, h); r.kind != fxpName || r.uint32() != 3 {
		t.Errorf("got %s, want three names", c.transcript[len(c.transcript)-1])
	}
}

func TestNoReplyExceedsThePacketLimit(t *testing.T) {
	place{}.ours(t).want(statusFailure, fxpExtended, extUsersGroups, string(make([]byte, 200_000)), "")
}

func FuzzServe(f *testing.F) {
	f.Add(greeted(wellFormed()...))
	for _, p := range wellFormed() {
		f.Add(greeted(slices.Concat(wellFormed()[:3]...), p))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		// Without a slash, no name reaches beyond the home directory's parent.
		input = bytes.ReplaceAll(input, []byte("/"), []byte("_"))
		t.Chdir(place{}.newHome(t))
		limitFileSize(t, 4<<20)
		if _, err := serveAll(t, bytes.NewReader(input)); err != nil && strings.Contains(err.Error(), "request server stopped") {
			t.Fatalf("the library refused a packet that the session accepted: %v", err)
		}
	})
}

// limitFileSize keeps a copy of a huge sparse file from filling the disk.
func limitFileSize(t *testing.T, size uint64) {
	var old unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &old))
	check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: min(size, old.Cur), Max: old.Max}))
	t.Cleanup(func() { check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &old)) })
}
