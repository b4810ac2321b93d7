//go:build linux

package guest

import (
	"bytes"
	"context"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"devgate/internal/link/proctree"
	"devgate/internal/link/wire"
)

func (g *guest) usage(context.Context, string, wire.None) (wire.Usage, error) {
	const window, diskPatience = 200 * time.Millisecond, 2 * time.Second
	// The disk comes first, so that counting it does not show as the box's own work.
	usage := wire.Usage{Disk: g.disk.size(g.home, diskPatience), Redirected: g.redirected}
	before, _ := load()
	start := time.Now()
	time.Sleep(window)
	after, memory := load()
	usage.CPUs, usage.Memory = max((after-before).Seconds(), 0)/time.Since(start).Seconds(), memory
	descriptors, _ := os.ReadDir("/proc/self/fd")
	usage.Goroutines, usage.Descriptors = runtime.NumGoroutine(), len(descriptors)
	return usage, nil
}

// processes lists those of the box. That needs no cgroup of its own, which not every box has.
func processes() (all []proctree.Process) {
	self := os.Getpid()
	for _, pid := range proctree.Family(func(p proctree.Process) bool { return p.PID == self || self == 1 }) {
		if p, alive := proctree.Find(pid); alive {
			all = append(all, p)
		}
	}
	return all
}

func load() (cpu time.Duration, memory int64) {
	for _, p := range processes() {
		cpu += p.CPU
		if fields := bytes.Fields(p.Read("statm")); len(fields) > 1 {
			pages, _ := strconv.ParseInt(string(fields[1]), 10, 64)
			memory += pages * int64(os.Getpagesize())
		}
	}
	return cpu, memory
}

// diskMeter counts the workspace, and spends at most about a fiftieth of the time on a large one.
type diskMeter struct {
	mu       sync.Mutex
	counted  bool
	bytes    int64
	fresh    time.Time // bytes will do until then
	counting chan struct{}
}

// size returns the newest count that can be had within patience, or -1.
func (d *diskMeter) size(dir string, patience time.Duration) int64 {
	d.mu.Lock()
	if d.counting == nil && time.Now().After(d.fresh) {
		d.counting = make(chan struct{})
		go d.count(dir)
	}
	counting := d.counting
	d.mu.Unlock()
	if counting != nil {
		select {
		case <-counting:
		case <-time.After(patience):
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.counted {
		return -1
	}
	return d.bytes
}

func (d *diskMeter) count(dir string) {
	start := time.Now()
	blocking <- struct{}{}
	size := folderSize(unix.AT_FDCWD, dir, map[uint64]bool{}, 0)
	<-blocking
	d.mu.Lock()
	defer d.mu.Unlock()
	if took := time.Since(start); took > time.Second/2 {
		d.fresh = time.Now().Add(50 * took)
	}
	close(d.counting)
	d.counted, d.bytes, d.counting = true, size, nil
}

// folderSize counts as du does, and leaves out binds.
func folderSize(parent int, name string, linked map[uint64]bool, depth int) (size int64) {
	const deepest = 256
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	var attributes unix.Statx_t
	if depth > deepest || depth > 0 && unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &attributes) == nil &&
		attributes.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return 0
	}
	for {
		names, err := dir.Readdirnames(1024)
		if err != nil {
			return size
		}
		for _, name := range names {
			var stat unix.Stat_t
			if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || linked[stat.Ino] {
				continue
			}
			size += stat.Blocks * 512
			if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				size += folderSize(fd, name, linked, depth+1)
			} else if stat.Nlink > 1 {
				linked[stat.Ino] = true
			}
		}
	}
}
