package sftpfs

import (
	"errors"

	"github.com/pkg/sftp"
	"golang.org/x/sys/unix"
)

// status is the outcome of a request, in sshd's words. The library's handlers return one even for
// success, because the library takes the code and the message from the error.
type status uint32

//nolint:errname // these are the protocol's names, and one is success
const (
	statusOK               = status(sftp.ErrSSHFxOk)
	statusEOF              = status(sftp.ErrSSHFxEOF)
	statusNoSuchFile       = status(sftp.ErrSSHFxNoSuchFile)
	statusPermissionDenied = status(sftp.ErrSSHFxPermissionDenied)
	statusFailure          = status(sftp.ErrSSHFxFailure)
	statusBadMessage       = status(sftp.ErrSSHFxBadMessage)
	statusUnsupported      = status(sftp.ErrSSHFxOpUnsupported)
)

var statuses = [...]struct {
	message string
	code    error
}{
	statusOK:               {"Success", sftp.ErrSSHFxOk},
	statusEOF:              {"End of file", sftp.ErrSSHFxEOF},
	statusNoSuchFile:       {"No such file", sftp.ErrSSHFxNoSuchFile},
	statusPermissionDenied: {"Permission denied", sftp.ErrSSHFxPermissionDenied},
	statusFailure:          {"Failure", sftp.ErrSSHFxFailure},
	statusBadMessage:       {"Bad message", sftp.ErrSSHFxBadMessage},
	statusUnsupported:      {"Operation unsupported", sftp.ErrSSHFxOpUnsupported},
}

func (s status) Error() string { return statuses[s].message }

func (s status) Unwrap() error { return statuses[s].code }

// statusOf translates the result of a system call as sshd does.
func statusOf(err error) status {
	if err == nil {
		return statusOK
	}
	if s, ok := errors.AsType[status](err); ok {
		return s
	}
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOENT, unix.ENOTDIR, unix.EBADF, unix.ELOOP:
		return statusNoSuchFile
	case unix.EPERM, unix.EACCES, unix.EFAULT:
		return statusPermissionDenied
	case unix.ENAMETOOLONG, unix.EINVAL:
		return statusBadMessage
	case unix.ENOSYS:
		return statusUnsupported
	default:
		return statusFailure
	}
}

// reply answers r with the status for err, which may be nil. A malformed r gets no answer, and ends the session.
func (s *session) reply(r *request, err error) error {
	if r.err != nil {
		return r.err
	}
	code := statusOf(err)
	return s.replyMessage(r, code, code.Error())
}

func (s *session) replyMessage(r *request, code status, message string) error {
	const language = ""
	b := appendUint32(s.conn.begin(fxpStatus, r.id), uint32(code))
	return s.sendStatus(appendString(appendString(b, message), language))
}

func (s *session) sendStatus(b []byte) error {
	if s.version < 3 { // earlier versions have only the code
		b = b[:headerSize+4]
	}
	return s.conn.send(b)
}
