//go:build linux

package sftpfs

import (
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const readWrite = openRead | openWrite

// furnish makes one name of each kind, and returns ways to spell them and others.
func furnish(c *client) []string {
	c.put("file", "content")
	for _, dir := range []string{"empty", "dir", "dir/sub"} {
		c.want(statusOK, fxpMkdir, dir, noAttrs())
	}
	c.put("dir/inner", "inner")
	for _, link := range [][2]string{
		{"file", "tofile"}, {"dir/sub", "tosub"}, {"dir/", "todir"}, {"nothing", "dangling"}, {"nothing/", "slashed"}, {"loop", "loop"},
	} {
		c.want(statusOK, fxpSymlink, link[0], link[1])
	}
	return []string{
		"", "file", "file/", "file/x", "file/.", "file/..", "new", "new/", "new/x", "new/../file", "empty", "empty/", "empty/.",
		"dir", "dir//inner", "./dir/./sub/", "tofile", "tofile/", "tosub", "tosub/", "tosub/../inner", "todir/inner",
		"dangling", "dangling/", "slashed", "loop", "loop/x", "file\x00", "caf\xe9 \xff\n*", c.path("file"),
		strings.Repeat("n", 255), strings.Repeat("n", 256), strings.Repeat("./", 2100) + "file",
	}
}

func bothUsers(t *testing.T, script func(*client)) {
	t.Helper()
	openSSH := openSSHServer(t)
	place{unprivileged: true}.compare(t, openSSH, script)
	if os.Getuid() == 0 {
		place{}.compare(t, openSSH, script)
	}
}

func TestEveryRequestOnEveryNameMatchesOpenSSH(t *testing.T) {
	requests := map[string]func(c *client, name string){
		"stat":     func(c *client, name string) { c.call(fxpStat, name) },
		"lstat":    func(c *client, name string) { c.call(fxpLstat, name) },
		"realpath": func(c *client, name string) { c.call(fxpRealpath, name) },
		"readlink": func(c *client, name string) { c.call(fxpReadlink, name) },
		"remove":   func(c *client, name string) { c.call(fxpRemove, name) },
		"rmdir":    func(c *client, name string) { c.call(fxpRmdir, name) },
		"mkdir":    func(c *client, name string) { c.call(fxpMkdir, name, withMode(0o1770)) },
		"list":     func(c *client, name string) { c.list(name) },
		"read":     func(c *client, name string) { c.call(fxpRead, c.open(name, openRead), at(1), 100) },
		"create":   func(c *client, name string) { c.call(fxpWrite, c.open(name, openWrite|openCreate), at(1), "x") },
		"symlink":  func(c *client, name string) { c.call(fxpSymlink, "a//b/../", name) },
		"truncate": func(c *client, name string) { c.call(fxpSetstat, name, withSize(3)) },
		"setstat":  func(c *client, name string) { c.call(fxpSetstat, name, encode(attrMode|attrTimes, 0o2751, 1000, 2000)) },
		"lsetstat": func(c *client, name string) { c.ext(extLsetstat, name, encode(attrMode|attrTimes, 0o2751, 1000, 2000)) },
		"statvfs":  func(c *client, name string) { c.ext(extStatVFS, name) },
		"expand": func(c *client, name string) {
			if len(name) < 300 {
				c.ext(extExpandPath, name)
				c.ext(extExpandPath, "~/"+strings.TrimPrefix(name, c.home))
			}
		},
	}
	for title, request := range requests {
		t.Run(title, func(t *testing.T) {
			bothUsers(t, func(c *client) {
				for _, name := range furnish(c) {
					request(c, name)
				}
			})
		})
	}
}

func TestEveryPairOfNamesMatchesOpenSSH(t *testing.T) {
	kinds := []string{"file", "file/", "twin", "empty", "dir", "dir/sub/new", "tofile", "tosub", "dangling", "new", "new/"}
	for title, prefix := range map[string]raw{"rename": "", "posix-rename": encode(extPosixRename), "hardlink": encode(extHardlink)} {
		t.Run(title, func(t *testing.T) {
			kind := byte(fxpExtended)
			if prefix == "" {
				kind = fxpRename
			}
			place{unprivileged: true}.compare(t, openSSHServer(t), func(c *client) {
				for i, from := range kinds {
					for j, to := range kinds {
						d := fmt.Sprintf("%d-%d/", i, j)
						for _, dir := range []string{"", "empty", "dir", "dir/sub"} {
							c.send(fxpMkdir, d+dir, noAttrs())
						}
						c.send(fxpOpen, d+"file", openCreate, noAttrs())
						c.send(fxpClose, handleNumber(0))
						c.send(fxpExtended, extHardlink, d+"file", d+"twin")
						c.send(fxpSymlink, "file", d+"tofile")
						c.send(fxpSymlink, "dir/sub", d+"tosub")
						c.send(fxpSymlink, "nothing", d+"dangling")
						c.send(kind, prefix, d+from, d+to)
						c.receiveAll()
					}
				}
			})
		})
	}
}

func TestOpenFlagsMatchOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		for flags := range 64 {
			old, fresh := fmt.Sprint("old", flags), fmt.Sprint("new", flags)
			c.put(old, "0123456789")
			for _, name := range []string{old, fresh} {
				h := c.call(fxpOpen, name, flags, withMode(0o104676)).handle()
				c.call(fxpFstat, h)
				c.call(fxpWrite, h, at(2), "")
				c.call(fxpWrite, h, at(2), "xy")
				c.call(fxpRead, h, at(1), 100)
				c.call(fxpRead, h, at(1), 0)
				c.call(fxpClose, h)
			}
		}
	})
}

func TestHandlesMatchOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		furnish(c)
		file, closed, dir := c.open("file", readWrite), c.open("file", openRead), c.call(fxpOpendir, "empty").handle()
		dirAsFile, source := c.open("dir", openRead), c.open("dir/inner", openRead)
		c.want(statusOK, fxpClose, closed)
		c.want(statusOK, fxpRemove, "file") // a handle outlives its name
		for _, h := range []string{file, closed, dirAsFile, "", "abc", handleNumber(99), handleNumber(-1), pattern(300), dir} {
			c.call(fxpRead, h, at(0), 10)
			c.call(fxpWrite, h, at(0), "x")
			c.call(fxpFsetstat, h, encode(attrSize|attrMode|attrTimes, at(4), 0o750, 1000, 2000))
			c.call(fxpFstat, h)
			c.ext(extFsync, h)
			c.ext(extFstatVFS, h)
			if h == file || h == dirAsFile { // for the others, see TestCopyNeedsTwoFileHandles
				c.ext(extCopyData, source, at(0), at(0), h, at(0))
			}
			if h == dir {
				c.want(statusOK, fxpRmdir, "empty")
			}
			c.call(fxpReaddir, h)
			c.call(fxpClose, h)
			c.call(fxpClose, h)
		}
		for range 5 {
			c.open("dir/inner", openRead)
		}
	})
}

func TestAttributesMatchOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		extended := encode(uint32(attrExtended|attrMode), 0o604, 2, "a@example.com", "1", "b@example.com", "\x00\x00")
		all := encode(attrSize|attrOwner|attrMode|attrTimes, at(20), 1, 2, 0o6755, 1000, 2000)
		oneFails := encode(attrSize|attrMode, uint64(math.MaxUint64), 0o600)
		for i, a := range []raw{
			noAttrs(), withMode(0), withMode(-1), withSize(0), withSize(5 << 30), withOwner(1, 2), withOwner(-1, -1),
			withOwner(-1, nobody), withTimes(0, 0), withTimes(uint32(math.MaxUint32), uint32(1<<31)), extended, all, oneFails,
		} {
			name := func(how string) string { return fmt.Sprint(how, i) }
			for _, how := range []string{"set", "fset", "lset", "target"} {
				c.put(name(how), "content")
			}
			c.call(fxpSymlink, name("target"), name("link"))
			c.call(fxpSetstat, name("set"), a)
			c.call(fxpFsetstat, c.open(name("fset"), readWrite), a)
			c.ext(extLsetstat, name("lset"), a)
			c.ext(extLsetstat, name("link"), a)
			c.call(fxpOpen, name("open"), openWrite|openCreate, a)
			c.call(fxpMkdir, name("dir"), a)
		}
		c.list(".")
	})
}

func TestPermissionsMatchOpenSSH(t *testing.T) {
	place{unprivileged: true}.compare(t, openSSHServer(t), func(c *client) {
		furnish(c)
		c.want(statusOK, fxpSetstat, "file", withMode(0))
		c.want(statusPermissionDenied, fxpOpen, "file", openRead, noAttrs())
		for _, mode := range []int{0, 0o100, 0o400, 0o500} {
			c.want(statusOK, fxpSetstat, "dir", withMode(mode))
			c.list("dir")
			c.call(fxpStat, "dir/inner")
			c.call(fxpRealpath, "dir/inner")
			c.call(fxpRealpath, "dir/..")
			c.want(statusPermissionDenied, fxpRemove, "dir/inner")
			c.want(statusPermissionDenied, fxpRename, "dir/inner", "moved") // and the new link is taken back
			c.want(statusNoSuchFile, fxpLstat, "moved")
		}
	})
}

func TestListingsMatchOpenSSH(t *testing.T) {
	const day = 24 * 60 * 60
	now := int(time.Now().Unix())
	for _, zone := range []string{"UTC", "Asia/Kolkata"} {
		t.Setenv("TZ", zone)
		bothUsers(t, func(c *client) {
			furnish(c)
			check(t, unix.Mkfifo(c.path("fifo"), 0o640))
			check(t, unix.Mknod(c.path("socket"), unix.S_IFSOCK|0o600, 0))
			ages := []int{2 * 3600, 182 * day, 183 * day, -day, 3000 * day}
			for i := range 250 {
				name := fmt.Sprintf("\xfe\xe9 ü %d", i)
				c.put(name, "")
				c.call(fxpSetstat, name, withOwner(i*i%70000, i))
				c.call(fxpSetstat, name, encode(attrSize|attrMode|attrTimes, at(1)<<(i%36), i*67&0o7777, 5, now-ages[i%len(ages)]))
			}
			if n := len(c.list(".")); n != 263 {
				t.Fatalf("%d entries, want 263", n)
			}
		})
	}
}

func TestLinkChainsMatchOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		c.put("0", "")
		for i := range 45 {
			c.call(fxpSymlink, fmt.Sprint(i), fmt.Sprint(i+1))
			c.call(fxpRealpath, fmt.Sprint(i+1))
		}
		c.call(fxpSymlink, "/", "root")
		c.call(fxpSymlink, strings.Repeat("x/", 2047), "long")
		c.call(fxpReadlink, "long")
		for _, name := range []string{".", "..", "/", "//", "/..", "/../.", "root", "root/", "root/..", "root/dev/null", "long", "long/more"} {
			c.call(fxpRealpath, name)
		}
	})
}

func TestLargeFilesMatchOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		h := c.open("sparse", readWrite|openCreate)
		c.want(statusOK, fxpWrite, h, at(5<<30), pattern(maxData))
		c.want(statusOK, fxpWrite, h, at(1<<32-2), "across")
		c.want(statusOK, fxpWrite, h, at(0), pattern(maxPacket-25)) // the largest packet
		for _, offset := range []uint64{0, 1<<32 - 3, 5 << 30, 5<<30 + maxData - 1, 5<<30 + maxData, 1 << 62, 1 << 63, math.MaxUint64} {
			c.call(fxpRead, h, offset, 10)
			c.call(fxpRead, h, offset, uint32(math.MaxUint32))
		}
		c.call(fxpWrite, h, at(1<<63), "x")
		c.call(fxpFstat, h)
		c.want(statusOK, fxpExtended, extCopyData, h, at(5<<30), at(0), c.open("copy", openWrite|openCreate), at(6<<30))
	})
}

func TestCopyDataMatchesOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		c.put("source", pattern(200_000))
		from := c.open("source", readWrite)
		for _, offset := range []uint64{0, 199_990, 200_000, 300_000, 1 << 63} {
			for _, length := range []uint64{0, 5, 65536, 65537, 200_000, 262_144, 327_680, 327_681, 1 << 40} {
				for _, flags := range []int{0, openAppend} {
					to := c.open(fmt.Sprint(offset, length, flags), openWrite|openCreate|flags)
					c.ext(extCopyData, from, offset, length, to, at(7))
					c.call(fxpClose, to)
				}
			}
		}
		c.want(statusFailure, fxpExtended, extCopyData, from, at(0), at(1), from, at(5))
		c.want(statusFailure, fxpExtended, extCopyData, from, at(0), at(1), c.open("source", openWrite), at(5))
		c.ext(extCopyData, from, at(0), at(0), c.open("readonly", openRead|openCreate), at(0))
		c.ext(extCopyData, c.open("writeonly", openWrite|openCreate), at(0), at(0), from, at(0))
	})
}

func TestDevicesAndFIFOsMatchOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full"} {
			h := c.open(device, readWrite)
			c.call(fxpRead, h, at(1<<40), 1000)
			c.call(fxpWrite, h, at(5), "x")
			c.ext(extFsync, h)
		}
		check(t, unix.Mkfifo(c.path("fifo"), 0o600))
		check(t, os.Chmod(c.path("fifo"), 0o666))
		c.list("fifo")
		h := c.open("fifo", readWrite)
		c.want(statusFailure, fxpWrite, h, at(0), "a FIFO cannot seek")
		c.want(statusFailure, fxpRead, h, at(0), 1)
		c.call(fxpClose, h)

		// The open waits for a reader, which comes only after the reply before it.
		c.write(append(packet(fxpLstat, 1, "fifo"), packet(fxpOpen, 2, "fifo", openWrite|openAppend, noAttrs())...))
		c.asked = append(c.asked, "lstat", "open")
		c.receive()
		reader, err := os.Open(c.path("fifo"))
		check(t, err)
		defer reader.Close()
		h = c.receive().handle()
		c.send(fxpWrite, h, at(0), pattern(maxData))
		c.send(fxpClose, h)
		if got, err := io.ReadAll(reader); string(got) != pattern(maxData) {
			t.Fatalf("read %d bytes from the FIFO (%v), want %d", len(got), err, maxData)
		}
		c.receiveAll()
	})
}

func TestFullDiskMatchesOpenSSH(t *testing.T) {
	needMounts(t)
	small := place{mounts: "mkdir other; mount -t tmpfs -o size=128k,nr_inodes=8,nosuid none other; mkdir ro; mount -t tmpfs -o ro none ro"}
	small.compare(t, openSSHServer(t), func(c *client) {
		h := c.open("other/big", readWrite|openCreate)
		space := func() {
			for _, r := range []reply{c.ext(extStatVFS, "other"), c.ext(extFstatVFS, h)} {
				c.transcript = append(c.transcript, fmt.Sprintf("%x", r.take(8*8)))
			}
		}
		space()
		c.want(statusFailure, fxpWrite, h, at(0), pattern(200_000)) // some of it fits
		c.want(statusFailure, fxpWrite, h, at(200_000), "x")
		c.call(fxpFstat, h)
		space()
		c.want(statusFailure, fxpExtended, extCopyData, h, at(0), at(0), c.open("other/copy", openWrite|openCreate), at(0))
		for i := range 8 {
			c.call(fxpMkdir, fmt.Sprint("other/", i), noAttrs())
		}
		c.want(statusFailure, fxpOpen, "other/more", openWrite|openCreate, noAttrs())
		c.want(statusFailure, fxpRename, "other/big", "big") // across file systems
		c.want(statusOK, fxpFsetstat, h, withSize(0))
		c.want(statusOK, fxpWrite, h, at(0), "room again")
		c.want(statusFailure, fxpMkdir, "ro/x", noAttrs())
		c.ext(extStatVFS, "ro")
	})
}

func TestUserExtensionsMatchOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		c.ext(extLimits)
		c.want(statusUnsupported, fxpExtended, "unknown@example.com", "x")
		c.ext(extUsersGroups, string(encode(0, 1, nobody, 123456, -1, 0)), string(encode(0, 5, 123456)))
		c.ext(extUsersGroups, "", "")
		c.want(statusFailure, fxpExtended, extHome, "no such user")
		for _, name := range []string{"~", "~/", "~//x", "~root", "~root/", "~daemon//x", "~nosuchuser", "~nosuchuser/x", "x/~", "~~"} {
			c.ext(extExpandPath, name)
		}
	})
}

func TestProtocolEdgesMatchOpenSSH(t *testing.T) {
	bothUsers(t, func(c *client) {
		c.call(fxpMkdir, "d", noAttrs(), raw("bytes after the last field"))
		c.call(fxpSetstat, "d", withMode(0o700), raw("bytes after the last field"))
		c.call(fxpRmdir, "d", raw("bytes after the last field"))
		c.call(fxpRemove, pattern(maxPacket-9))
		for _, version := range []int{2, 6} {
			c.hello(version)
			c.call(fxpStat, "nothing")
			c.call(fxpRemove, "nothing")
		}
	})
}

func TestPipelinedRequestsTakeEffectInOrder(t *testing.T) {
	bothUsers(t, func(c *client) {
		h, log := c.open("file", readWrite|openCreate), c.open("log", openWrite|openCreate|openAppend)
		var lines strings.Builder
		for i := range 100 {
			line := fmt.Sprintln(i)
			lines.WriteString(line)
			c.send(fxpWrite, h, at(0), strings.Repeat(line, 20))
			c.send(fxpSetstat, "file", withSize(uint64(i%30)))
			c.send(fxpRead, h, at(0), 100)
			c.send(fxpRename, "file", "moved")
			c.send(fxpStat, "moved")
			c.send(fxpExtended, extPosixRename, "moved", "file")
			c.send(fxpWrite, log, at(0), line)
		}
		c.receiveAll()
		c.wantContent("log", lines.String())
	})
}
