// Package sftpfs serves SFTP version 3 on the process's own file system.
package sftpfs

import (
	"io"

	"github.com/pkg/sftp"
)

// Serve answers the requests on in until it ends. It returns nil on a clean EOF.
func Serve(in io.Reader, out io.Writer) error {
	srv, err := sftp.NewServer(stream{in, out})
	if err != nil {
		return err
	}
	return srv.Serve()
}

type stream struct {
	io.Reader
	io.Writer
}

func (stream) Close() error { return nil }
