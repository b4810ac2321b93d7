package shelf

import (
	"os"

	"golang.org/x/sys/unix"
)

// startFlush starts to write a file to disk from this offset on. Sync reports any failure.
func startFlush(file *os.File, from int64) {
	_ = unix.SyncFileRange(int(file.Fd()), from, 0, unix.SYNC_FILE_RANGE_WRITE)
}
