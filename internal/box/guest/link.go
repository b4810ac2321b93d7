//go:build linux

package guest

import (
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"devgate/internal/link/unixsock"
	"devgate/internal/link/wire"
)

// relayAddress is abstract, so it needs no disk, and belongs to the container's own network namespace.
const relayAddress = "@devgate-guest"

// dialGateway keeps a link up. The gateway listens only while it waits for this guest.
func dialGateway(socket, token string, handlers wire.Handlers) {
	const shortest, longest = 5 * time.Millisecond, 250 * time.Millisecond
	for pause := shortest; ; pause = min(2*pause, longest) {
		if conn, err := unixsock.Dial(socket); err == nil {
			_ = wire.Serve(conn, token, handlers)
			pause = shortest
		}
		time.Sleep(pause)
	}
}

// acceptRelays serves the links that come through an exec stream.
func acceptRelays(token string, handlers wire.Handlers) error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: relayAddress})
	if err != nil {
		return err
	}
	go acceptForever(listener.AcceptUnix, func(conn *net.UnixConn) {
		if fromRoot(conn) {
			go func() { _ = wire.Serve(conn, token, handlers) }()
		} else {
			_ = conn.Close()
		}
	})
	return nil
}

// acceptForever gives serve one connection at a time.
func acceptForever[C net.Conn](accept func() (C, error), serve func(C)) {
	for {
		if conn, err := accept(); err == nil {
			serve(conn)
		} else {
			time.Sleep(100 * time.Millisecond) // out of descriptors
		}
	}
}

func fromRoot(conn *net.UnixConn) bool {
	var peer *unix.Ucred
	err := withFD(conn, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	return err == nil && peer.Uid == 0
}

// relay joins its stdin and stdout, which are an exec stream, to the guest.
func relay() error {
	conn, err := net.Dial("unix", relayAddress)
	for deadline := time.Now().Add(10 * time.Second); err != nil; conn, err = net.Dial("unix", relayAddress) {
		if time.Now().After(deadline) {
			return fmt.Errorf("the guest does not listen: %w", err)
		}
		time.Sleep(5 * time.Millisecond)
	}
	reserveThreads(4)
	done := make(chan error, 2)
	pass := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(to, from)
		done <- err
	}
	go pass(conn, os.Stdin)
	go pass(os.Stdout, conn)
	return <-done
}
