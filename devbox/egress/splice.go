package egress

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"devgate/internal/link/wire"
)

// splice copies both ways until both have ended, or one has failed.
func splice(near, far Conn) {
	var both sync.WaitGroup
	both.Go(func() {
		err := pour(far, near)
		_ = far.CloseWrite()
		if err != nil {
			// The host may have answered before it stopped reading.
			time.AfterFunc(time.Second, func() { _ = far.Close() })
		}
	})
	err := pour(near, far)
	_ = near.CloseWrite()
	if err != nil {
		_ = far.Close()
		_ = near.Close()
	} else {
		_ = near.SetReadDeadline(time.Now().Add(halfOpenTimeout))
	}
	both.Wait()
}

// pour copies to the end of from. Bulk goes from socket to socket, so that the kernel need not copy it.
func pour(to, from net.Conn) error {
	more, err := wire.Trickle(to, from)
	for more {
		var n int64
		n, err = io.Copy(socketOf(to), socketOf(from))
		// A deadline is for a half-closed connection that has gone silent.
		if more = errors.Is(err, os.ErrDeadlineExceeded) && n > 0; more {
			_ = from.SetReadDeadline(time.Now().Add(halfOpenTimeout))
		}
	}
	return err
}

// socketOf takes off this package's wrappers, which matter only for a connection's first bytes.
func socketOf(conn net.Conn) net.Conn {
	switch conn := conn.(type) {
	case Client:
		return conn.Conn
	case *far:
		return conn.Conn
	case *peeked:
		return socketOf(conn.Conn)
	case readFrom:
		return socketOf(conn.Conn)
	}
	return conn
}
