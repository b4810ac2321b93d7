package keys

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxFileMiB = 64
	// timestampGrain is above the coarsest clock of a file system, FAT's two seconds.
	timestampGrain = 3 * time.Second
)

// followed is a file that is parsed again when it changes. It is not safe for concurrent use.
type followed[T any] struct {
	path  string
	parse func(data []byte) (T, error)
	// complain gets each failure once.
	complain func(error)

	// value is from the last content that could be parsed, and invalid why the newest could not.
	value   T
	invalid error
	// stamp is zero until the file is old enough for any further edit to change it.
	stamp  stamp
	digest [sha256.Size]byte
	// failure is the last one that complain got, and failingSince is zero while there is none.
	failure      string
	failingSince time.Time
}

// stamp has the inode's change time, which unlike the modification time cannot be set back.
type stamp struct {
	inode             uint64
	size              int64
	modified, changed unix.Timespec
}

// current returns the file's value. With an error, that is the last good one.
func (f *followed[T]) current() (T, error) {
	err := f.refresh()
	if err == nil {
		f.failure, f.failingSince = "", time.Time{}
		return f.value, nil
	}
	if f.failingSince.IsZero() {
		f.failingSince = time.Now()
	}
	if f.failure != err.Error() {
		f.failure = err.Error()
		f.complain(err)
	}
	return f.value, err
}

func (f *followed[T]) refresh() error {
	now := time.Now()
	var info unix.Stat_t
	switch err := unix.Stat(f.path, &info); {
	case err != nil:
		return err
	case info.Mode&unix.S_IFMT != unix.S_IFREG: // opening a pipe would block every login
		return errors.New("it is not a regular file")
	case info.Size > maxFileMiB<<20:
		return fmt.Errorf("it is larger than the limit of %d MiB", maxFileMiB)
	}
	seen := stamp{inode: info.Ino, size: info.Size, modified: info.Mtim, changed: info.Ctim}
	if seen == f.stamp {
		return f.invalid
	}
	data, err := os.ReadFile(f.path)
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		return failure.Err
	} else if err != nil {
		return err
	}
	f.stamp = stamp{}
	if now.Sub(time.Unix(info.Ctim.Unix())) > timestampGrain {
		f.stamp = seen
	}
	if digest := sha256.Sum256(data); digest != f.digest {
		var value T
		if value, f.invalid = f.parse(data); f.invalid == nil {
			f.value = value
		}
		f.digest = digest
	}
	return f.invalid
}
