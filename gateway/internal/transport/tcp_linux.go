package transport

import (
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func acknowledgeNow(conn net.Conn) {
	withSocket(conn, func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
}

// roundTrip is what the kernel has measured, or 0.
func roundTrip(conn net.Conn) (rtt time.Duration) {
	withSocket(conn, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			rtt = time.Duration(info.Rtt) * time.Microsecond
		}
	})
	return rtt
}

func withSocket(conn net.Conn, use func(fd int)) {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}
