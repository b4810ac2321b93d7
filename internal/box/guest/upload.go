//go:build linux

package guest

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"devgate/internal/box/changes"
	"devgate/internal/box/scp"
)

// upload runs the image's `scp -t`, and tells the box's runs which files it writes. Its arguments are the shell, the
// command, and then the path and arguments that run it. The working directory is the workspace.
func upload(arguments []string) error {
	if len(arguments) < 4 {
		return errors.New("upload needs a command")
	}
	// Only the shell knows what the target's quotes and variables come to, and where its own files lead it.
	expanded, _ := exec.Command(arguments[0], "-c", `printf '\0%s' "$PWD" `+arguments[1]).Output() //nolint:noctx // as long as scp takes
	words := strings.Split(string(expanded), "\x00")
	target := words[len(words)-1]
	if len(words) > 2 && !filepath.IsAbs(target) {
		target = words[1] + "/" + target
	}
	sink := &exec.Cmd{Path: arguments[2], Args: arguments[3:], Stderr: os.Stderr}
	to, err := sink.StdinPipe()
	if err != nil {
		return err
	}
	from, err := sink.StdoutPipe()
	if err != nil {
		return err
	}
	if err := sink.Start(); err != nil {
		return err
	}
	scp.Relay(scp.End{From: os.Stdin, To: os.Stdout}, scp.End{From: from, To: to}, target, changes.In(".").Transfers())
	_ = to.Close()
	_, _ = io.Copy(os.Stdout, from)
	if exit, ok := errors.AsType[*exec.ExitError](sink.Wait()); ok {
		if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			os.Exit(128 + int(status.Signal()))
		}
		os.Exit(exit.ExitCode())
	}
	return nil
}
