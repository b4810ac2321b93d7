// Package unixsock reaches Unix sockets whose paths are longer than a socket address can hold.
package unixsock

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// longest is the longest path that every system takes as an address.
const longest = 100

// Listen replaces the socket at path with one to which everyone who can reach it may connect.
// Closing the listener leaves the file.
func Listen(path string) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	listener, err := through(path, func(address *net.UnixAddr) (*net.UnixListener, error) {
		return net.ListenUnix("unix", address)
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o666); err != nil { //nolint:gosec // its folders decide who reaches it
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

// Dial connects to the socket at path.
func Dial(path string) (*net.UnixConn, error) {
	return through(path, func(address *net.UnixAddr) (*net.UnixConn, error) {
		return net.DialUnix("unix", nil, address)
	})
}

func through[T any](path string, use func(*net.UnixAddr) (*T, error)) (*T, error) {
	if len(path) > longest {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}
