package keys

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"devgate/internal/textfile"
)

const (
	maxFileMiB = 64
	// maxLogged bounds the log when the file is not a key file at all.
	maxLogged = 100
	// timestampGrain is above the coarsest clock of a file system, FAT's two seconds.
	timestampGrain = 3 * time.Second
)

// keyFile is a file of public keys as it was last read.
type keyFile struct {
	path string
	log  *slog.Logger
	// operator marks a .pub file: it has no options, and its keys are the operator's.
	operator bool

	keys keySet // nil while the file cannot be read
	// stamp is zero until the file is old enough for any further edit to change it.
	stamp   stamp
	digest  [sha256.Size]byte
	failure string // the last one logged
}

// stamp has the inode's change time, which unlike the modification time cannot be set back.
type stamp struct {
	inode             uint64
	size              int64
	modified, changed unix.Timespec
}

func (f *keyFile) current() keySet {
	err := f.refresh()
	if err == nil {
		f.failure = ""
		return f.keys
	}
	f.keys, f.stamp = nil, stamp{}
	if f.failure != err.Error() {
		f.failure = err.Error()
		f.log.Error("cannot read a key file; its keys cannot log in until it is back", "file", f.path, "error", err)
	}
	return nil
}

func (f *keyFile) refresh() error {
	now := time.Now()
	var info unix.Stat_t
	if err := unix.Stat(f.path, &info); err != nil {
		return err
	}
	// Opening a pipe would block every login.
	if info.Mode&unix.S_IFMT != unix.S_IFREG {
		return errors.New("it is not a regular file")
	}
	seen := stamp{inode: info.Ino, size: info.Size, modified: info.Mtim, changed: info.Ctim}
	if f.keys != nil && seen == f.stamp {
		return nil
	}
	text, err := textfile.Read(f.path, maxFileMiB)
	if err != nil {
		return err
	}
	f.stamp = stamp{}
	if now.Sub(time.Unix(info.Ctim.Unix())) > timestampGrain {
		f.stamp = seen
	}
	if digest := sha256.Sum256([]byte(text)); f.keys == nil || digest != f.digest {
		f.keys, f.digest = f.load(text), digest
	}
	return nil
}

func (f *keyFile) load(text string) keySet {
	keys, lines, refused := keySet{}, map[string]int{}, 0
	for e := range entries(text) {
		if e.err == nil {
			e.err = f.admit(e, keys, lines)
		}
		if e.err == nil {
			continue
		}
		if refused++; refused <= maxLogged {
			f.log.Warn("key refused", "file", f.path, "line", e.line, "reason", e.err.Error())
		}
	}
	if refused > maxLogged {
		f.log.Warn("more keys refused", "file", f.path, "count", refused-maxLogged)
	}
	if len(keys) == 0 && !f.operator {
		f.log.Warn("no one can log in; add a public key to the file", "file", f.path)
	}
	return keys
}

// admit adds an entry to keys, and its line to lines.
func (f *keyFile) admit(e entry, keys keySet, lines map[string]int) error {
	if f.operator {
		if len(e.options) > 0 {
			return errors.New("a .pub file takes no options; to use them, name an authorized_keys file")
		}
		e.options = []option{{"owner", operatorOwner, true}, {"role", "admin", true}}
	}
	identity, err := e.identity()
	if err != nil {
		return err
	}
	wire := string(e.key.Marshal())
	if first, repeated := lines[wire]; repeated {
		return fmt.Errorf("the same key is on line %d, and that line counts; remove one of the two", first)
	}
	keys[wire], lines[wire] = identity, e.line
	return nil
}
