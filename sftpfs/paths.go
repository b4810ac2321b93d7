package sftpfs

import (
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const maxLinks = 33 // the number that sshd follows in one path

// realpath resolves name by sshd's rules, which are not POSIX's: the last component need not exist,
// since clients ask about what they are going to create, and "file/.." is the file's directory.
func realpath(name string) (string, error) {
	resolved := "/"
	if !path.IsAbs(name) {
		var err error
		if resolved, err = unix.Getwd(); err != nil {
			return "", err
		}
	}
	rest := strings.TrimPrefix(name, "/")
	for links := 0; rest != ""; {
		if len(rest) >= unix.PathMax {
			return "", unix.ENAMETOOLONG
		}
		component, after, more := strings.Cut(rest, "/")
		next := path.Join(resolved, component)
		rest = after
		if component == "" || component == "." || component == ".." {
			resolved = next
			continue
		}
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT) && !more: // not a link
			resolved = next
			continue
		case err != nil:
			return "", err
		}
		if links++; links > maxLinks {
			return "", unix.ELOOP
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		if more {
			target = strings.TrimSuffix(target, "/") + "/" + rest
		}
		rest = target
	}
	return resolved, nil
}

func (s *session) expandPath(r *request) error {
	name := r.name()
	if r.err != nil {
		return r.err
	}
	if after, ok := strings.CutPrefix(name, "~"); ok {
		owner, rest, _ := strings.Cut(after, "/")
		home := "." // for sshd, a bare ~ is the starting directory
		if owner != "" {
			var err error
			if home, err = homeOf(owner); err != nil {
				return s.replyMessage(r, statusNoSuchFile, "no such user")
			}
		}
		name = home + "/" + rest
	}
	resolved, err := realpath(name)
	if err != nil {
		return s.reply(r, err)
	}
	return s.replyPath(r, resolved)
}

func (s *session) replyPath(r *request, name string) error {
	const count, noAttrs = 1, 0
	b := appendUint32(s.conn.begin(fxpName, r.id), count)
	return s.conn.send(appendUint32(appendString(appendString(b, name), name), noAttrs))
}

// renameNoReplace is SSH_FXP_RENAME, which fails if the new name exists.
func renameNoReplace(from, to string) error {
	var st unix.Stat_t
	if err := unix.Lstat(from, &st); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT == unix.S_IFREG {
		// A link takes the new name atomically, on every file system that has links.
		err := hardlink(from, to)
		if err == nil {
			if err = unix.Unlink(from); err != nil {
				_ = unix.Unlink(to) // the first failure is the one to report
			}
			return err
		}
		if !cannotLink(err) {
			return err
		}
	}
	if unix.Stat(to, &st) == nil {
		return statusFailure
	}
	return unix.Rename(from, to)
}

func cannotLink(err error) bool {
	return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENOSYS) ||
		errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EPERM)
}

func hardlink(from, to string) error {
	return unix.Linkat(unix.AT_FDCWD, from, unix.AT_FDCWD, to, 0)
}
