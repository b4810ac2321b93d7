package sftpfs

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/pkg/sftp"
	"golang.org/x/sys/unix"
)

// library runs pkg/sftp's request server, from the first request that needs it. It is given one
// request at a time, so its workers have nothing to reorder.
type library struct {
	handlers nameHandlers
	requests *io.PipeWriter
	replies  *io.PipeReader
	stopped  chan struct{}
}

func (l *library) start() {
	var ends struct {
		io.Reader
		io.WriteCloser
	}
	requests, w := io.Pipe()
	r, replies := io.Pipe()
	ends.Reader, ends.WriteCloser = requests, replies
	l.requests, l.replies, l.stopped = w, r, make(chan struct{})

	server := sftp.NewRequestServer(ends, sftp.Handlers{FileCmd: &l.handlers, FileList: &l.handlers})
	go func() {
		defer close(l.stopped)
		err := server.Serve()
		requests.CloseWithError(err)
		replies.CloseWithError(err)
	}()
}

// answer serves a packet that carries the given names, and returns the reply in buf's space.
func (l *library) answer(buf, packet []byte, name, second string) ([]byte, error) {
	if l.stopped == nil {
		l.start()
	}
	l.handlers.name, l.handlers.second = name, second
	buf = append(buf, 0, 0, 0, 0)
	_, err := l.requests.Write(packet)
	if err == nil {
		_, err = io.ReadFull(l.replies, buf)
	}
	if err == nil {
		n := int(binary.BigEndian.Uint32(buf))
		buf = slices.Grow(buf, n)[:lengthSize+n]
		_, err = io.ReadFull(l.replies, buf[lengthSize:])
	}
	if err != nil {
		return nil, fmt.Errorf("the request server stopped: %v", err) //nolint:errorlint // its EOF is not the client's
	}
	return buf, nil
}

func (l *library) close() {
	if l.stopped != nil {
		l.requests.CloseWithError(nil)
		l.replies.CloseWithError(nil)
		<-l.stopped
	}
}

// nameHandlers carries out the library's current request. It uses the names as the client sent
// them: the library's are cleaned, which changes the meaning of "link/..", "file/" and "".
type nameHandlers struct {
	name, second string
	watcher      Watcher
}

// placed returns the status of a change to names.
func (h *nameHandlers) placed(err error, names ...string) error {
	return statusOf(noteIf(err, h.watcher.Placed, names...))
}

var (
	_ sftp.PosixRenameFileCmder = (*nameHandlers)(nil)
	_ sftp.StatVFSFileCmder     = (*nameHandlers)(nil)
	_ sftp.ReadlinkFileLister   = (*nameHandlers)(nil)
	_ sftp.RealPathFileLister   = (*nameHandlers)(nil)
)

func (h *nameHandlers) Filecmd(r *sftp.Request) error {
	switch r.Method {
	case "Setstat":
		if stat := r.Attributes(); stat != nil {
			note := h.watcher.SetAttributes
			if r.AttrFlags().Size {
				note = h.watcher.Wrote
			}
			return statusOf(noteIf(setstat(h.name, attrs{has: r.AttrFlags(), FileStat: *stat}), note, h.name))
		}
		return statusBadMessage
	case "Remove":
		return h.placed(unix.Unlink(h.name), h.name)
	case "Rmdir":
		return h.placed(unix.Rmdir(h.name), h.name)
	case "Rename":
		return h.placed(renameNoReplace(h.name, h.second), h.name, h.second)
	case "Link":
		return h.placed(hardlink(h.name, h.second), h.second)
	case "Symlink": // OpenSSH has the target first, against the draft, and clients follow OpenSSH
		return h.placed(unix.Symlink(h.name, h.second), h.second)
	}
	return statusUnsupported
}

func (h *nameHandlers) PosixRename(*sftp.Request) error {
	return h.placed(unix.Rename(h.name, h.second), h.name, h.second)
}

func (h *nameHandlers) StatVFS(*sftp.Request) (*sftp.StatVFS, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(h.name, &st); err != nil {
		return nil, statusOf(err)
	}
	return statVFS(&st), nil
}

func (h *nameHandlers) Readlink(string) (string, error) { return pathOrStatus(os.Readlink(h.name)) }

func (h *nameHandlers) RealPath(string) (string, error) { return pathOrStatus(realpath(h.name)) }

// Filelist completes sftp.FileLister. The session answers listings and stats itself.
func (*nameHandlers) Filelist(*sftp.Request) (sftp.ListerAt, error) { return nil, statusUnsupported }

func pathOrStatus(name string, err error) (string, error) {
	if err != nil {
		return "", statusOf(err)
	}
	return name, nil
}
