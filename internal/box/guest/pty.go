//go:build linux

package guest

import (
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"devgate/internal/link/wire"
)

// openTerminal gives the process a terminal, and returns the variables that describe it.
func (p *process) openTerminal(request wire.PTY, theirs *[3]*os.File) ([]string, error) {
	master, slave, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer master.Close()
	*theirs = [3]*os.File{slave, slave, slave}
	// The library's master blocks, which would take a thread for each terminal and defeat deadlines.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, true)
	p.stdout = os.NewFile(uintptr(fd), "terminal")
	p.stdin = p.stdout
	// The terminal is its user's, as with sshd. Where this is refused, it is so already.
	gid, mode := p.user.GID, os.FileMode(0o600)
	if group := readTable(groupFile).find(groupWidth, nameColumn, "tty"); group != nil {
		gid, _ = strconv.Atoi(group[idColumn])
		mode = 0o620
	}
	if slave.Chown(p.user.UID, gid) == nil {
		_ = slave.Chmod(mode)
	}
	if err := withFD(slave, func(fd int) error { return setModes(fd, request.Modes) }); err != nil {
		return nil, err
	}
	env := []string{"SSH_TTY=" + slave.Name()}
	if request.Term != "" {
		env = append(env, "TERM="+request.Term)
	}
	return env, p.resize(request.Window)
}

func (p *process) resize(window wire.Window) error {
	return withFD(p.stdout, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ,
			&unix.Winsize{Row: window.Rows, Col: window.Columns, Xpixel: window.Width, Ypixel: window.Height})
	})
}

// The opcodes of RFC 4254, section 8, and RFC 8160, as far as Linux has them.
var (
	controlCharacters = map[uint8]int{
		1: unix.VINTR, 2: unix.VQUIT, 3: unix.VERASE, 4: unix.VKILL, 5: unix.VEOF, 6: unix.VEOL, 7: unix.VEOL2,
		8: unix.VSTART, 9: unix.VSTOP, 10: unix.VSUSP, 12: unix.VREPRINT, 13: unix.VWERASE, 14: unix.VLNEXT, 18: unix.VDISCARD,
	}
	inputFlags = map[uint8]uint32{
		30: unix.IGNPAR, 31: unix.PARMRK, 32: unix.INPCK, 33: unix.ISTRIP, 34: unix.INLCR, 35: unix.IGNCR, 36: unix.ICRNL,
		37: unix.IUCLC, 38: unix.IXON, 39: unix.IXANY, 40: unix.IXOFF, 41: unix.IMAXBEL, 42: unix.IUTF8,
	}
	localFlags = map[uint8]uint32{
		50: unix.ISIG, 51: unix.ICANON, 52: unix.XCASE, 53: unix.ECHO, 54: unix.ECHOE, 55: unix.ECHOK, 56: unix.ECHONL,
		57: unix.NOFLSH, 58: unix.TOSTOP, 59: unix.IEXTEN, 60: unix.ECHOCTL, 61: unix.ECHOKE, 62: unix.PENDIN,
	}
	outputFlags = map[uint8]uint32{
		70: unix.OPOST, 71: unix.OLCUC, 72: unix.ONLCR, 73: unix.OCRNL, 74: unix.ONOCR, 75: unix.ONLRET,
	}
	// A pseudo-terminal always has eight bits and no parity, whatever is asked.
	controlFlags = map[uint8]uint32{93: unix.PARODD}
	speeds       = map[uint32]uint32{
		50: unix.B50, 75: unix.B75, 110: unix.B110, 134: unix.B134, 150: unix.B150, 200: unix.B200, 300: unix.B300,
		600: unix.B600, 1200: unix.B1200, 1800: unix.B1800, 2400: unix.B2400, 4800: unix.B4800, 9600: unix.B9600,
		19200: unix.B19200, 38400: unix.B38400, 57600: unix.B57600, 115200: unix.B115200, 230400: unix.B230400,
	}
)

func setModes(fd int, modes map[uint8]uint32) error {
	const inputSpeed, outputSpeed, disabled = 128, 129, 255
	termios, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	for _, opcode := range slices.Sorted(maps.Keys(modes)) {
		value := modes[opcode]
		if index, ok := controlCharacters[opcode]; ok {
			if termios.Cc[index] = uint8(value); value == disabled {
				termios.Cc[index] = 0
			}
		}
		if speed, ok := speeds[value]; ok && (opcode == inputSpeed || opcode == outputSpeed) {
			termios.Cflag = termios.Cflag&^unix.CBAUD | speed
		}
		setFlag(&termios.Iflag, inputFlags[opcode], value)
		setFlag(&termios.Lflag, localFlags[opcode], value)
		setFlag(&termios.Oflag, outputFlags[opcode], value)
		setFlag(&termios.Cflag, controlFlags[opcode], value)
	}
	return unix.IoctlSetTermios(fd, unix.TCSETS, termios)
}

func setFlag(flags *uint32, flag, value uint32) {
	if *flags &^= flag; value != 0 {
		*flags |= flag
	}
}
