package changes

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	folderFlags = unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	// stagePrefix starts the name of a file that undo has written and not yet put in place.
	stagePrefix = ".devgate-undo-"
)

var errUnsteady = errors.New("the file is changing")

// inParent calls do with the folder that holds name. It follows no link, so that another user cannot lead it astray.
func inParent(name string, do func(parent int, base string) error) error {
	fd, err := unix.Open("/", unix.O_PATH|folderFlags, 0)
	if err != nil {
		return err
	}
	parts := strings.Split(strings.TrimPrefix(name, "/"), "/")
	for _, part := range parts[:len(parts)-1] {
		next, err := unix.Openat(fd, part, unix.O_PATH|folderFlags, 0)
		_ = unix.Close(fd)
		if err != nil {
			return err
		}
		fd = next
	}
	defer unix.Close(fd)
	return do(fd, parts[len(parts)-1])
}

// inFolder calls do with a folder that is open for reading.
func inFolder(name string, do func(fd int) error) error {
	return inParent(name, func(parent int, base string) error {
		fd, err := unix.Openat(parent, base, unix.O_RDONLY|folderFlags, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return do(fd)
	})
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// readContent returns the bytes of the file, or the target of the link, that e describes. It may use buffer.
func readContent(parent int, base string, e *entry, buffer []byte) ([]byte, error) {
	if e.kind() == unix.S_IFLNK {
		buffer = slices.Grow(buffer[:0], unix.PathMax)[:unix.PathMax]
		n, err := unix.Readlinkat(parent, base, buffer)
		return buffer[:max(n, 0)], err
	}
	// Without O_NONBLOCK, a FIFO that has taken the name would never open.
	fd, err := unix.Openat(parent, base, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return nil, err
	}
	// The content must be that of the file whose owner and mode are recorded with it.
	if info.Ino != e.Stamp.Inode || info.Mode != e.Mode || info.Uid != e.UID {
		return nil, errUnsteady
	}
	buffer = slices.Grow(buffer[:0], int(e.Stamp.Size))[:e.Stamp.Size]
	for done := 0; done < len(buffer); {
		n, err := unix.Read(fd, buffer[done:])
		if err != nil || n == 0 {
			return buffer[:done], err
		}
		done += n
	}
	return buffer, nil
}

// look returns what is at name now, or nil, and its content if that is not too large.
func look(name string, limit int64) (e *entry, content []byte, err error) {
	err = inParent(name, func(parent int, base string) (err error) {
		var info unix.Stat_t
		if err := unix.Fstatat(parent, base, &info, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		if e = entryOf(&info); e.hasContent() && info.Size <= limit {
			content, err = readContent(parent, base, e, nil)
			e.Blob.Hash = hashOf(content)
		}
		return err
	})
	if isAbsent(err) {
		return nil, nil, nil
	}
	return e, content, err
}
