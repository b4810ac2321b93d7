//go:build linux

package sftpfs

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// step draws a request. A name has at most one "..", and a link's target none, so no sequence
// leaves the home directory's parent.
func step(t *rapid.T) func(*client) {
	targets := []string{"a", "b", "d", "d/a", "d/", "e", ".", "\xff"}
	names := append([]string{"a", "b", "a/", "a/b", "d/b", "e/a", "d/../a", "b/..", ""}, targets...)
	name, second := rapid.SampledFrom(names).Draw(t, "name"), rapid.SampledFrom(names).Draw(t, "second")
	target := rapid.SampledFrom(targets).Draw(t, "target")
	h := handleNumber(rapid.IntRange(1, 4).Draw(t, "handle"))
	offset := rapid.SampledFrom([]uint64{0, 1, 7, 5000, 1 << 32}).Draw(t, "offset")
	size := rapid.IntRange(0, 6000).Draw(t, "size")
	flags := rapid.IntRange(0, 63).Draw(t, "flags")
	a := rapid.SampledFrom([]raw{
		noAttrs(), withMode(0o700), withMode(0o2755), withMode(0o500), withMode(0o200), withSize(offset), withOwner(0, 0),
		withOwner(-1, nobody), withTimes(1000, 2000), encode(attrSize|attrMode|attrTimes, at(3), 0o4711, 3000, 4000),
	}).Draw(t, "attrs")

	requests := [][]any{
		{fxpOpen, name, flags, a}, {fxpOpen, name, flags&openAppend | readWrite | openCreate, noAttrs()},
		{fxpWrite, h, offset, pattern(size)}, {fxpRead, h, offset, size}, {fxpMkdir, name, a}, {fxpSymlink, target, name},
		{fxpRename, name, second}, {fxpClose, h}, {fxpStat, name}, {fxpLstat, name}, {fxpFstat, h},
		{fxpSetstat, name, a}, {fxpFsetstat, h, a}, {fxpRemove, name}, {fxpRmdir, name}, {fxpRealpath, name}, {fxpReadlink, name},
		{fxpExtended, extPosixRename, name, second}, {fxpExtended, extHardlink, name, second},
		{fxpExtended, extLsetstat, name, a}, {fxpExtended, extExpandPath, "~/" + name},
	}
	choice := rapid.IntRange(0, len(requests)+1).Draw(t, "request")
	return func(c *client) {
		if choice < len(requests) {
			c.send(byte(requests[choice][0].(int)), requests[choice][1:]...)
			return
		}
		c.receiveAll()
		if choice == len(requests) {
			c.list(target)
		} else if r := c.call(fxpOpen, name, flags, a); r.kind == fxpHandle {
			c.send(fxpExtended, extCopyData, handleNumber(0), at(3), at(0), r.handle(), offset)
		}
	}
}

func TestAnySequenceMatchesOpenSSH(t *testing.T) {
	openSSH := openSSHServer(t)
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		check(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		steps := rapid.SliceOfN(rapid.Custom(step), 40, 120).Draw(t, "steps")
		place{unprivileged: rapid.Bool().Draw(t, "unprivileged")}.compare(t, openSSH, func(c *client) {
			c.put("source", "for copy-data")
			c.open("source", openRead)
			c.open("a", readWrite|openCreate)
			c.call(fxpMkdir, "d", noAttrs())
			for _, step := range steps {
				step(c)
			}
			c.receiveAll()
		})
	})
}
