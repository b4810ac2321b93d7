//go:build linux

package guest

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

const rcFile = ".ssh/rc"

// login runs ~/.ssh/rc as sshd does, and then becomes the shell. Its arguments are rc's input, the shell's path,
// and the shell's own arguments from its name on.
func login(arguments []string) error {
	if len(arguments) < 3 {
		return errors.New("login needs a shell")
	}
	input, shell, argv := arguments[0], arguments[1], arguments[2:]
	rc := exec.Command(shell, "-c", "/bin/sh "+rcFile) //nolint:noctx // it takes as long as it takes, as with sshd
	rc.Stdin, rc.Stdout, rc.Stderr = strings.NewReader(input), os.Stdout, os.Stderr
	_ = rc.Run() // its status decides nothing
	return syscall.Exec(shell, argv, os.Environ())
}
