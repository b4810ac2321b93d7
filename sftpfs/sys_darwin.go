package sftpfs

import (
	"github.com/pkg/sftp"
	"golang.org/x/sys/unix"
)

// growBuffer does nothing: macOS sizes pipes by itself.
func growBuffer(any) {}

func futimens(fd int, times []unix.Timespec) error {
	return unix.Futimes(fd, []unix.Timeval{{Sec: times[0].Sec}, {Sec: times[1].Sec}})
}

func modeOf(st *unix.Stat_t) uint32 { return uint32(st.Mode) }

func statVFS(st *unix.Statfs_t) *sftp.StatVFS {
	const readOnly, noSetuid, nameMax = 1, 2, 255
	var flag uint64
	if st.Flags&unix.MNT_RDONLY != 0 {
		flag |= readOnly
	}
	if st.Flags&unix.MNT_NOSUID != 0 {
		flag |= noSetuid
	}
	return &sftp.StatVFS{
		Bsize:   uint64(st.Iosize),
		Frsize:  uint64(st.Bsize),
		Blocks:  st.Blocks,
		Bfree:   st.Bfree,
		Bavail:  st.Bavail,
		Files:   st.Files,
		Ffree:   st.Ffree,
		Favail:  st.Ffree,
		Fsid:    uint64(uint32(st.Fsid.Val[0])),
		Flag:    flag,
		Namemax: nameMax,
	}
}
