package sftpfs

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// halfYear is the age, in seconds, from which a listing shows the year and not the time of day.
const halfYear = 365 * 24 * 60 * 60 / 2

// appendLongName appends the line that sftp prints for `ls -l`. Some clients parse it.
func (o *ownerNames) appendLongName(b []byte, name string, st *unix.Stat_t, now time.Time) []byte {
	b = fmt.Appendf(appendMode(b, modeOf(st)), "  %3d ", st.Nlink)
	b = appendColumn(b, o.users.name(st.Uid, userName))
	b = appendColumn(b, o.groups.name(st.Gid, groupName))
	b = fmt.Appendf(b, "%8d ", st.Size)

	modified, _ := st.Mtim.Unix()
	layout := "Jan _2  2006 "
	if age := now.Unix() - modified; age >= 0 && age < halfYear {
		layout = "Jan _2 15:04 "
	}
	return append(time.Unix(modified, 0).AppendFormat(b, layout), name...)
}

// appendColumn pads by bytes, as C does; fmt would count runes.
func appendColumn(b []byte, s string) []byte {
	const blank = "         "
	return append(append(b, s...), blank[min(len(s), len(blank)-1):]...)
}

func appendMode(b []byte, mode uint32) []byte {
	const types = "?pc?d?b?-?l?s???" // by the four bits of S_IFMT
	b = append(b, types[mode&unix.S_IFMT>>12])
	for i, executes := range [...]string{"-xSs", "-xSs", "-xTt"} {
		bits := mode >> (6 - 3*i)
		special := mode >> (11 - i) & 1 // setuid, setgid, sticky
		b = append(b, "-r"[bits>>2&1], "-w"[bits>>1&1], executes[special<<1|bits&1])
	}
	return b
}
