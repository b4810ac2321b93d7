//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"devgate/internal/link/wire"
)

// finishLoading runs in a pod's first container, whose shell has just been sent this program. It checks the copy,
// prepares the volumes, and has that shell end so that the box starts.
func finishLoading(arguments []string) error {
	if len(arguments) != 3 {
		return errors.New("usage: loaded GUEST SIZE WORKSPACE")
	}
	guest, size, workspace := arguments[0], arguments[1], arguments[2]
	info, err := os.Stat(guest)
	if err != nil {
		return err
	}
	if strconv.FormatInt(info.Size(), 10) != size {
		return fmt.Errorf("%d of the guest's %s bytes arrived", info.Size(), size)
	}
	syscall.Umask(0o022)
	if err := os.Mkdir(workspace, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := errors.Join(os.Chmod(guest, 0o755), os.Chmod(filepath.Dir(guest), 0o755)); err != nil {
		return err
	}
	fmt.Println(wire.Loaded)
	return syscall.Kill(1, syscall.SIGUSR1)
}

// stopFirst stops the guest that is process 1. Kubernetes cannot be told which signal to send.
func stopFirst() error { return syscall.Kill(1, syscall.SIGPWR) }

// acceptCalls serves the links that come over the network, from whoever has the token.
func acceptCalls(address, token string, handlers wire.Handlers) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	// Strangers can call too, and must not be able to make the guest grow.
	unproven := make(chan struct{}, 16)
	go acceptForever(listener.Accept, func(conn net.Conn) {
		unproven <- struct{}{}
		go func() {
			conn, err := wire.AnswerSeal(conn, token)
			if <-unproven; err == nil {
				_ = wire.Serve(conn, token, handlers)
			}
		}()
	})
	return nil
}
