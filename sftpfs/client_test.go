//go:build linux

package sftpfs

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Names of extensions, spelled here again so that a slip in the server's table shows.
const (
	extPosixRename = "posix-rename@openssh.com"
	extStatVFS     = "statvfs@openssh.com"
	extFstatVFS    = "fstatvfs@openssh.com"
	extHardlink    = "hardlink@openssh.com"
	extFsync       = "fsync@openssh.com"
	extLsetstat    = "lsetstat@openssh.com"
	extLimits      = "limits@openssh.com"
	extExpandPath  = "expand-path@openssh.com"
	extCopyData    = "copy-data"
	extHome        = "home-directory"
	extUsersGroups = "users-groups-by-id@openssh.com"
)

const patience = time.Minute

// raw is put in a packet as it is.
type raw string

// encode writes an int or a uint32 as 32 bits, a uint64 as 64, and a string with its length.
func encode(values ...any) raw {
	var b []byte
	for _, value := range values {
		switch v := value.(type) {
		case int:
			b = appendUint32(b, uint32(v))
		case uint32:
			b = appendUint32(b, v)
		case uint64:
			b = appendUint64(b, v)
		case string:
			b = appendString(b, v)
		case raw:
			b = append(b, v...)
		default:
			panic(fmt.Sprintf("cannot encode a %T", v))
		}
	}
	return raw(b)
}

func packet(kind byte, values ...any) []byte {
	return appendString(nil, string([]byte{kind})+string(encode(values...)))
}

func noAttrs() raw                   { return encode(0) }
func withMode(mode int) raw          { return encode(attrMode, mode) }
func withSize(size uint64) raw       { return encode(attrSize, size) }
func withTimes(atime, mtime any) raw { return encode(attrTimes, atime, mtime) }
func withOwner(uid, gid any) raw     { return encode(attrOwner, uid, gid) }
func handleNumber(number int) string { return string(encode(number)) }
func at(offset uint64) uint64        { return offset }
func pattern(size int) string        { return strings.Repeat("0123456789abcdefg", size/17+1)[:size] }

// client sends packets to a server process and keeps a transcript in which the values that differ
// between any two runs are hidden.
type client struct {
	t          tester
	home       string
	server     *exec.Cmd
	stderr     bytes.Buffer
	requests   io.WriteCloser
	replies    io.Reader
	lastID     uint32
	asked      []string // the requests that are not answered yet
	transcript []string
}

func (p place) connect(t tester, program string) *client {
	t.Helper()
	c := &client{t: t, home: p.newHome(t)}
	c.server = p.command(c.home, program)
	c.server.Stderr = &c.stderr
	var err error
	c.requests, err = c.server.StdinPipe()
	check(t, err)
	c.replies, err = c.server.StdoutPipe()
	check(t, err)
	check(t, c.server.Start())
	watchdog := time.AfterFunc(patience, func() { _ = c.server.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = c.server.Process.Kill()
		_ = c.server.Wait()
	})
	return c
}

func (c *client) hangUp() error {
	check(c.t, c.requests.Close())
	if rest, _ := io.ReadAll(c.replies); len(rest) > 0 {
		c.t.Fatalf("a reply that nothing asked for: %q", rest)
	}
	if err := c.server.Wait(); err != nil {
		return fmt.Errorf("%w: %s", err, &c.stderr)
	}
	return nil
}

func (c *client) hello(version int) {
	c.lastID = 0
	c.write(packet(fxpInit, version))
	c.asked = append(c.asked, "init")
	c.receive()
}

func (c *client) write(b []byte) {
	if _, err := c.requests.Write(b); err != nil {
		c.t.Fatalf("%s takes no more requests: %v", c.server.Path, err)
	}
}

// send does not wait for the reply.
func (c *client) send(kind byte, values ...any) {
	c.lastID++
	c.write(packet(kind, c.lastID, encode(values...)))
	question := fmt.Sprint(kind)
	for _, v := range values {
		question += fmt.Sprintf(" %.60q", c.hideRoot(fmt.Sprint(v)))
	}
	c.asked = append(c.asked, question)
}

type reply struct {
	kind byte
	id   uint32
	fields
}

func readReply(r io.Reader) (reply, error) {
	var length [lengthSize]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return reply{}, err
	}
	n := binary.BigEndian.Uint32(length[:])
	if n < 5 || n > maxPacket {
		return reply{}, fmt.Errorf("a reply of %d bytes", n)
	}
	b := make([]byte, n)
	if _, err := io.ReadFull(r, b); err != nil {
		return reply{}, fmt.Errorf("a cut reply: %s", err.Error())
	}
	return reply{kind: b[0], id: binary.BigEndian.Uint32(b[1:]), fields: fields{rest: b[5:]}}, nil
}

func (c *client) receive() reply {
	c.t.Helper()
	r, err := readReply(c.replies)
	if err != nil {
		_ = c.server.Process.Kill()
		c.t.Fatalf("%s gave no reply to %s: %v (%v) %s", c.server.Path, c.asked[0], err, c.server.Wait(), &c.stderr)
	}
	c.transcript = append(c.transcript, fmt.Sprintf("%s => %d #%d %s", c.asked[0], r.kind, r.id, c.describe(r)))
	c.asked = c.asked[1:]
	return r
}

func (c *client) receiveAll() {
	for len(c.asked) > 0 {
		c.receive()
	}
}

func (c *client) call(kind byte, values ...any) reply {
	c.t.Helper()
	c.send(kind, values...)
	return c.receive()
}

func (c *client) ext(values ...any) reply { return c.call(fxpExtended, values...) }

// want is call for a request that must end with the given status.
func (c *client) want(code status, kind byte, values ...any) {
	c.t.Helper()
	if r := c.call(kind, values...); r.kind != fxpStatus || status(r.uint32()) != code {
		c.t.Fatalf("%s: want %q, got %s", c.server.Path, code, c.transcript[len(c.transcript)-1])
	}
}

// handle returns the handle in r. If there is none, it returns one that no server knows.
func (r reply) handle() string {
	if r.kind != fxpHandle {
		return "none"
	}
	return string(r.bytes())
}

func (c *client) open(name string, flags int) string {
	return c.call(fxpOpen, name, flags, noAttrs()).handle()
}

func (c *client) put(name, content string) {
	c.t.Helper()
	h := c.open(name, openWrite|openCreate|openTruncate)
	c.want(statusOK, fxpWrite, h, at(0), content)
	c.want(statusOK, fxpClose, h)
}

// list returns a directory's entries, sorted: which reply carries which is up to the file system.
func (c *client) list(name string) []string {
	h := c.call(fxpOpendir, name).handle()
	var entries []string
	for {
		r := c.call(fxpReaddir, h)
		if r.kind != fxpName {
			break
		}
		batch := c.describeNames(&r)
		entries = append(entries, batch...)
		c.transcript[len(c.transcript)-1] = fmt.Sprint(len(batch), " names")
	}
	c.call(fxpClose, h)
	slices.Sort(entries)
	c.transcript = append(c.transcript, entries...)
	return entries
}

func (c *client) hideRoot(s string) string {
	return strings.ReplaceAll(s, filepath.Dir(c.home), "ROOT")
}

func (c *client) describe(r reply) string {
	var s string
	switch question := c.asked[0]; {
	case r.kind == fxpData && len(r.rest) > 100:
		return fmt.Sprintf("%d bytes %x", len(r.rest), sha256.Sum256(r.rest))
	case r.kind == fxpAttrs:
		s, _ = describeAttrs(&r)
	case r.kind == fxpName:
		s = strings.Join(c.describeNames(&r), "; ")
	case r.kind == fxpExtendedReply && strings.Contains(question, extLimits):
		s = fmt.Sprint(r.uint64(), r.uint64(), r.uint64(), r.uint64() > 0)
	case r.kind == fxpExtendedReply && strings.Contains(question, extStatVFS):
		// Free space moves; TestFullDiskMatchesOpenSSH compares it on a disk of the server's own.
		s = fmt.Sprint(r.uint64(), r.uint64(), r.uint64(), len(r.take(16)), r.uint64(), len(r.take(16)), r.uint64() != 0)
	}
	return fmt.Sprintf("%s %q %v", s, r.rest, r.err)
}

func describeAttrs(r *reply) (description string, fresh bool) {
	a := r.attrs()
	modified := stamp(int64(a.Mtime))
	return fmt.Sprintf("%v size %d owner %d:%d mode %o accessed %s modified %s",
		a.has, a.Size, a.UID, a.GID, a.Mode, stamp(int64(a.Atime)), modified), modified == "now"
}

var (
	timeOfDay = regexp.MustCompile(`[A-Z][a-z]{2} [ 1-3]\d \d\d:\d\d`)
	// OpenSSH's clock is coarser than a file's, so it can take a new file for one from the future, and show its year.
	timeOrYear = regexp.MustCompile(timeOfDay.String() + `|[A-Z][a-z]{2} [ 1-3]\d  \d{4}`)
)

func (c *client) describeNames(r *reply) []string {
	var names []string
	for n := r.uint32(); n > 0 && r.err == nil; n-- {
		name, long := c.hideRoot(r.name()), c.hideRoot(r.name())
		description, fresh := describeAttrs(r)
		if fresh {
			long = timeOrYear.ReplaceAllString(long, "now")
		}
		names = append(names, fmt.Sprintf("%q %q %s", name, long, description))
	}
	return names
}

func (c *client) path(name string) string { return filepath.Join(c.home, name) }

func (c *client) wantContent(name, want string) {
	c.t.Helper()
	got, err := os.ReadFile(c.path(name))
	check(c.t, err)
	if string(got) != want {
		c.t.Fatalf("%s: %s holds %.100q, want %.100q", c.server.Path, name, got, want)
	}
}
