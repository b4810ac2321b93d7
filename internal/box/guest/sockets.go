//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"devgate/internal/link/proctree"
	"devgate/internal/link/wire"
)

// socketSet has sockets as a descriptor's link names them.
type socketSet map[string]bool

const listenState = "0A"

func listeningSockets() socketSet {
	return findSockets(func(state string) bool { return state == listenState }, "tcp", "tcp6")
}

// talkingSockets returns those that can carry traffic.
func talkingSockets() socketSet {
	return findSockets(func(state string) bool { return state != listenState }, "tcp", "tcp6", "udp", "udp6")
}

func findSockets(wanted func(state string) bool, tables ...string) socketSet {
	const stateColumn, inodeColumn = 3, 9
	found := socketSet{}
	for _, name := range tables {
		text, _ := os.ReadFile("/proc/net/" + name)
		_, rows, _ := strings.Cut(string(text), "\n")
		for line := range strings.Lines(rows) {
			if row := strings.Fields(line); len(row) > inodeColumn && wanted(row[stateColumn]) {
				found["socket:["+row[inodeColumn]+"]"] = true
			}
		}
	}
	return found
}

// anyHolds tells whether one of the processes has one of the sockets. One that hides its descriptors may have.
func anyHolds(pids []int, sockets socketSet) bool {
	return len(sockets) > 0 && slices.ContainsFunc(pids, func(pid int) (holds bool) {
		status := string(proctree.Process{PID: pid}.Read("status"))
		_, uids, _ := strings.Cut(status, "\nUid:")
		_, gids, _ := strings.Cut(status, "\nGid:")
		// Only a process's own user sees its descriptors.
		user := &account{Account: wire.Account{UID: int(field(uids, 0)), GID: int(field(gids, 0))}}
		_ = user.do(func() error {
			dir := fmt.Sprintf("/proc/%d/fd/", pid)
			entries, err := os.ReadDir(dir)
			holds = errors.Is(err, fs.ErrPermission) || slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
				link, err := os.Readlink(dir + entry.Name())
				return sockets[link] || errors.Is(err, fs.ErrPermission)
			})
			return nil
		})
		return holds
	})
}
