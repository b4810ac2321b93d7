//go:build !linux

package shelf

import "os"

func startFlush(*os.File, int64) {}
