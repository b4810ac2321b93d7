package sftpfs

import (
	"cmp"
	"syscall"
	"unsafe"

	"github.com/pkg/sftp"
	"golang.org/x/sys/unix"
)

const bufferSize = 1 << 20 // the largest pipe that an ordinary user gets by default

// growBuffer lets a pipe or a socket hold several packets. It is called only for bulk
// transfers, because the kernel rations pipe space by user. A refusal costs only speed.
func growBuffer(stream any) {
	conn, ok := stream.(syscall.Conn)
	if !ok {
		return
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		if size, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0); err != nil {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, bufferSize)
		} else if size < bufferSize {
			_, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, bufferSize)
		}
	})
}

// futimens is a raw call because unix.Futimes needs /proc.
func futimens(fd int, times []unix.Timespec) error {
	_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times[0])), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

func modeOf(st *unix.Stat_t) uint32 { return st.Mode }

func statVFS(st *unix.Statfs_t) *sftp.StatVFS {
	return &sftp.StatVFS{
		Bsize:   uint64(st.Bsize),
		Frsize:  uint64(cmp.Or(st.Frsize, st.Bsize)),
		Blocks:  st.Blocks,
		Bfree:   st.Bfree,
		Bavail:  st.Bavail,
		Files:   st.Files,
		Ffree:   st.Ffree,
		Favail:  st.Ffree,
		Fsid:    uint64(uint32(st.Fsid.Val[1]))<<32 | uint64(uint32(st.Fsid.Val[0])),
		Flag:    uint64(st.Flags & (unix.ST_RDONLY | unix.ST_NOSUID)), // the protocol's bits are Linux's
		Namemax: uint64(st.Namelen),
	}
}
