package sftpfs

import (
	"bytes"
	"encoding/binary"
	"errors"
)

const protocolVersion = 3

// Packet types, from draft-ietf-secsh-filexfer-02, section 3.
const (
	fxpInit          = 1
	fxpVersion       = 2
	fxpOpen          = 3
	fxpClose         = 4
	fxpRead          = 5
	fxpWrite         = 6
	fxpLstat         = 7
	fxpFstat         = 8
	fxpSetstat       = 9
	fxpFsetstat      = 10
	fxpOpendir       = 11
	fxpReaddir       = 12
	fxpRemove        = 13
	fxpMkdir         = 14
	fxpRmdir         = 15
	fxpRealpath      = 16
	fxpStat          = 17
	fxpRename        = 18
	fxpReadlink      = 19
	fxpSymlink       = 20
	fxpStatus        = 101
	fxpHandle        = 102
	fxpData          = 103
	fxpName          = 104
	fxpAttrs         = 105
	fxpExtended      = 200
	fxpExtendedReply = 201
)

const (
	lengthSize = 4                  // the length that comes before a packet or a string
	headerSize = lengthSize + 1 + 4 // length, type and id
	maxPacket  = 256 << 10          // OpenSSH's client accepts no more
	maxData    = maxPacket - 1024   // in one read or write
)

var (
	errShortPacket = errors.New("the packet ends in the middle of a field")
	errNULInName   = errors.New("a name contains a NUL byte")
)

// request is one packet from the client. Its bytes are valid until the next one is read.
type request struct {
	fields
	packet []byte // all of it, from the length on
	id     uint32
}

// fields decodes a packet. After the first failure every field reads as zero, so a handler reads
// all its fields and then checks err once, before it has any effect.
type fields struct {
	rest []byte
	err  error
}

// take returns the next n bytes, or nil if there are fewer.
func (f *fields) take(n uint32) []byte {
	if f.err == nil && uint64(n) > uint64(len(f.rest)) {
		f.err = errShortPacket
	}
	if f.err != nil {
		return nil
	}
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

func (f *fields) uint32() uint32 {
	b := f.take(4)
	if f.err != nil {
		return 0
	}
	return binary.BigEndian.Uint32(b)
}

func (f *fields) uint64() uint64 {
	return uint64(f.uint32())<<32 | uint64(f.uint32())
}

// offset reads a position in a file. One of 2^63 or more turns negative, which the kernel refuses.
func (f *fields) offset() int64 { return int64(f.uint64()) }

func (f *fields) bytes() []byte { return f.take(f.uint32()) }

// name reads a string in any encoding. Like sshd, it allows a NUL only as a terminator.
func (f *fields) name() string {
	b := bytes.TrimSuffix(f.bytes(), []byte{0})
	if bytes.IndexByte(b, 0) >= 0 {
		f.err = errNULInName
		return ""
	}
	return string(b)
}

func appendUint32(b []byte, v uint32) []byte { return binary.BigEndian.AppendUint32(b, v) }

func appendUint64(b []byte, v uint64) []byte { return binary.BigEndian.AppendUint64(b, v) }

func appendString(b []byte, s string) []byte {
	return append(appendUint32(b, uint32(len(s))), s...)
}

// setLength fills in the length at the start of b to cover the rest of b.
func setLength(b []byte) { binary.BigEndian.PutUint32(b, uint32(len(b)-lengthSize)) }
