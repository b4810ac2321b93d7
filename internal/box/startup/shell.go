// Package startup knows shells' start-up files: how to learn what they export, and when that may have changed.
package startup

import (
	_ "embed"
	"path/filepath"
)

// ReportFD is the descriptor on which a shell that has Reading's arguments reports its environment. Scripts leave it alone.
const ReportFD = 57

const report = "/bin/cat /proc/self/environ >/proc/self/fd/57 && /bin/sh -c echo >/proc/self/fd/57"

// LoginScript is for /etc/profile.d.
//
//go:embed login.sh
var LoginScript string

//go:embed read.sh
var readScript string

// ReadingEnv is added to the environment of that shell. Start-up files skip their tmux or screen when they seem to be in one.
var ReadingEnv = []string{"DEVGATE_READING_STARTUP=1", "TMUX=/dev/null,0,0", "STY=devgate", "TERM=dumb", "HISTFILE=/dev/null"}

// Reading returns the arguments, from its name on, with which a shell reads its start-up files and reports.
func Reading(shell string) []string {
	switch name := filepath.Base(shell); name {
	case "bash":
		return []string{name, "--noprofile", "--norc", "-i", "-c", readScript}
	case "sh", "dash", "ash":
		return []string{name, "-i", "-c", readScript}
	default:
		return []string{name, "-l", "-i", "-c", report}
	}
}

// Skipping returns the arguments with which a shell runs a script and no start-up file. Bash would read .bashrc
// if it took its parent for sshd.
func Skipping(shell, script string) []string {
	name := filepath.Base(shell)
	if option := map[string]string{"bash": "--norc", "zsh": "-f", "tcsh": "-f", "csh": "-f", "fish": "--no-config"}[name]; option != "" {
		return []string{name, option, "-c", script}
	}
	return []string{name, "-c", script}
}
