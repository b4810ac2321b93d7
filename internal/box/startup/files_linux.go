package startup

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"devgate/internal/link/wire"
)

const maxFileSize = 256 << 10

// ownFiles lists, by shell, the files that it reads unasked, and the folders all of whose files are usually read.
var ownFiles = map[string]string{
	"bash": `~/.bashrc ~/.bash_profile ~/.bash_login ~/.profile $BASH_ENV ~/.bashrc.d/ /etc/profile /etc/profile.d/`,
	"zsh": `${ZDOTDIR}/.zshenv ${ZDOTDIR}/.zprofile ${ZDOTDIR}/.zshrc ${ZDOTDIR}/.zlogin /etc/zsh/ /etc/zshenv /etc/zprofile /etc/zshrc
		/etc/profile.d/`,
	"fish": `~/.config/fish/config.fish ~/.config/fish/fish_variables ~/.config/fish/conf.d/ /etc/fish/config.fish /etc/fish/conf.d/`,
	"":     `~/.profile $ENV ~/.kshrc ~/.mkshrc /etc/profile /etc/profile.d/`,
}

// choices are where version managers keep what they put on the PATH, and wanted are folders that get there once they exist.
const (
	choices = `$NVM_DIR/alias/default $NVM_DIR/versions/node $SDKMAN_DIR/candidates $FNM_DIR/aliases ~/.condarc ~/.config/mise/config.toml`
	wanted  = `~/bin ~/.local/bin`
)

// sourcing matches a command that reads another file, outside a comment.
var sourcing = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^(?:[^#\n]*[\s;&|\\])?(?:\.|source)[ \t]+([^\s;&|)]+)`)
})

// A stamp changes when its file does.
type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

// Files is what decides a shell's exports, as it was at one time.
type Files struct {
	// Read lists the files that the shell would read, whether they exist or not, and with a final slash, whole folders.
	Read   []string
	stamps map[string]stamp
	exists map[string]bool
}

// FindFiles looks with the caller's rights. env gives the variables in the files' names.
func FindFiles(shell string, env []string) Files {
	f, values := Files{stamps: map[string]stamp{}, exists: map[string]bool{}}, toMap(env)
	if values["ZDOTDIR"] == "" {
		values["ZDOTDIR"] = values["HOME"]
	}
	own, known := ownFiles[filepath.Base(shell)]
	if !known {
		own = ownFiles[""]
	}
	for queue := expand(strings.Fields(own), values); len(queue) > 0 && len(f.Read) < wire.MaxStartupFiles; queue = queue[1:] {
		if path := queue[0]; !slices.Contains(f.Read, path) {
			f.Read, f.stamps[path] = append(f.Read, path), stampOf(path)
			queue = append(queue, leadsTo(path, values)...)
		}
	}
	for _, path := range expand(strings.Fields(choices), values) {
		f.stamps[path] = stampOf(path)
	}
	for _, path := range expand(strings.Fields(wanted), values) {
		f.exists[path] = stampOf(path) != stamp{}
	}
	return f
}

// leadsTo returns the files of a folder, or those that a file reads, and where it is a link, its other name.
func leadsTo(path string, values map[string]string) (paths []string) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if strings.HasSuffix(path, "/") {
		names, _ := file.Readdirnames(wire.MaxStartupFiles)
		for _, name := range names {
			paths = append(paths, path+name)
		}
		return paths
	}
	if target, err := filepath.EvalSymlinks(path); err == nil && target != path {
		return []string{target}
	}
	text, _ := io.ReadAll(io.LimitReader(file, maxFileSize))
	return expand(sourced(string(text)), values)
}

// sourced returns the words that name the files which a script reads.
func sourced(script string) (words []string) {
	for line := range strings.Lines(script) {
		if strings.Contains(line, ". ") || strings.Contains(line, "source") { // which spares nvm.sh's other lines the pattern
			if match := sourcing().FindStringSubmatch(line); match != nil {
				words = append(words, match[1])
			}
		}
	}
	return words
}

// expand leaves out the words that are no absolute path, or have a variable that is not set.
func expand(words []string, values map[string]string) (paths []string) {
	for _, word := range words {
		word = strings.NewReplacer(`"`, "", "'", "").Replace(word)
		if strings.HasPrefix(word, "~/") {
			word = "$HOME" + word[1:]
		}
		known := true
		path := os.Expand(word, func(name string) string {
			known = known && values[name] != ""
			return values[name]
		})
		if known && filepath.IsAbs(path) && len(path) <= wire.MaxStartupPath {
			paths = append(paths, path)
		}
	}
	return paths
}

func stampOf(path string) stamp {
	var stat syscall.Stat_t
	// A device changes with every use.
	if syscall.Stat(path, &stat) != nil || stat.Mode&syscall.S_IFMT == syscall.S_IFCHR {
		return stamp{}
	}
	return stamp{stat.Ino, stat.Size, stat.Ctim}
}

// Since counts as changed what has changed between an earlier look and this one.
func (f Files) Since(earlier Files) Files {
	for path, was := range earlier.stamps {
		if _, watched := f.stamps[path]; watched {
			f.stamps[path] = was
		}
	}
	return f
}

// Changed costs one stat for each file.
func (f Files) Changed() bool {
	for path, was := range f.stamps {
		if stampOf(path) != was {
			return true
		}
	}
	for path, existed := range f.exists {
		if (stampOf(path) != stamp{}) != existed {
			return true
		}
	}
	return false
}
