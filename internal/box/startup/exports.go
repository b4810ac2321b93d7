package startup

import (
	"path/filepath"
	"slices"
	"strings"

	"devgate/internal/link/wire"
)

const (
	// ReportEnd ends a report that is whole.
	ReportEnd = "\x00\n"
	// MaxReport is the most bytes that are read of one.
	MaxReport = 1 << 20
)

// ofOneSession lists the variables that describe the shell that reported, or that would have another run code at its start.
var ofOneSession = strings.Fields(`_ PWD OLDPWD SHLVL USER LOGNAME HOME SHELL TERM COLUMNS LINES GPG_TTY TMUX TMUX_PANE STY
	HISTFILE PS0 PS1 PS2 PS4 PROMPT_COMMAND CDPATH ENV BASH_ENV SHELLOPTS BASHOPTS SSH_AUTH_SOCK SSH_AGENT_PID SSH_CLIENT`)

// Exports returns what a report has that the environment before lacked. The variables in pinned keep their values,
// unless the report has only added to a list.
func Exports(report string, before, pinned []string) (env []string) {
	report, whole := strings.CutSuffix(report, ReportEnd)
	if !whole {
		return nil
	}
	old, kept, room := toMap(before), toMap(pinned), wire.MaxExports
	add := func(name, value string) {
		if pair := name + "=" + value; len(pair) < room {
			env, room = append(env, pair), room-len(pair)-1
		}
	}
	pairs := strings.Split(report, "\x00")
	if path := mergePath(toMap(pairs)["PATH"], old["PATH"]); path != old["PATH"] {
		add("PATH", path)
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		was, existed := old[name]
		_, isPinned := kept[name]
		switch {
		case name == "" || name == "PATH" || existed && was == value || slices.Contains(ofOneSession, name):
		case strings.HasPrefix(name, "BASH_FUNC_"): // a function would stand in for the program of its name
		case isPinned && !extends(value, was):
		default:
			add(name, value)
		}
	}
	return env
}

func toMap(env []string) map[string]string {
	values := map[string]string{}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

// extends tells whether a list has all of another in one piece.
func extends(list, part string) bool {
	return part != "" && slices.ContainsFunc([]string{":", ",", " "}, func(comma string) bool {
		return strings.Contains(comma+list+comma, comma+part+comma)
	})
}

// mergePath puts the box's own PATH back, where a file such as /etc/profile has replaced it: in the place of the
// system's folders.
func mergePath(shells, own string) string {
	dirs := filepath.SplitList(shells)
	if !extends(shells, own) {
		system := slices.IndexFunc(dirs, func(dir string) bool {
			return slices.Contains([]string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}, dir)
		})
		if system < 0 {
			system = len(dirs)
		}
		dirs = slices.Insert(dirs, system, filepath.SplitList(own)...)
	}
	seen := map[string]bool{"": true} // which `PATH=$UNSET:$PATH` leaves, and would mean the working directory
	return strings.Join(slices.DeleteFunc(dirs, func(dir string) bool {
		defer func() { seen[dir] = true }()
		return seen[dir]
	}), ":")
}
