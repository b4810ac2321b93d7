//go:build linux

package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"devgate/internal/wire"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func (g *guest) configure(_ context.Context, _ string, settings wire.Settings) (wire.Account, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.settings = settings
	if g.owner != nil {
		return g.owner.Account, nil
	}
	owner := ownAccount()
	if g.container {
		var err error
		if owner, err = g.prepareOwner(cmp.Or(settings.User, "root")); err != nil {
			return wire.Account{}, err
		}
		keepPath(lookUpEnv(append(os.Environ(), settings.Env...), "PATH"))
	}
	owner.Home, owner.ManyUsers = g.home, g.container
	g.owner = owner
	return owner.Account, nil
}

// ownAccount returns the user that the guest runs as.
func ownAccount() *account {
	uid := os.Getuid()
	if row := readTable(passwdFile).find(passwdWidth, idColumn, strconv.Itoa(uid)); row != nil {
		if a, ok := lookUp(row[nameColumn]); ok {
			return a
		}
	}
	name := cmp.Or(os.Getenv("USER"), strconv.Itoa(uid))
	return &account{Account: wire.Account{Name: name, UID: uid, GID: os.Getgid(), Shell: bestShell()}}
}

// prepareOwner makes the box's user a real one, whose passwd entry agrees with its logins, and gives it the
// workspace.
func (g *guest) prepareOwner(name string) (*account, error) {
	err := addUser("root", "/root")
	if err == nil {
		err = addUser(name, g.home)
	}
	if err == nil {
		err = moveHome(name, g.home)
	}
	// A full or read-only disk must not lock out a user who exists, or root.
	owner, ok := lookUp(name)
	if !ok {
		if name != "root" {
			return nil, fmt.Errorf("cannot add the user %s: %w", name, cmp.Or(err, errors.New("its passwd entry is damaged")))
		}
		owner = &account{Account: wire.Account{Name: name, Shell: bestShell()}}
	}
	var home syscall.Stat_t
	if syscall.Stat(g.home, &home) == nil && int(home.Uid) != owner.UID {
		if err := os.Chown(g.home, owner.UID, owner.GID); err != nil {
			return nil, err
		}
	}
	return owner, nil
}

// addUser adds a user and a group of its name, unless the user exists.
func addUser(name, home string) error {
	users, groups := readTable(passwdFile), readTable(groupFile)
	if users.find(passwdWidth, nameColumn, name) != nil {
		return nil
	}
	id := "0"
	for n := 1000; name != "root"; n++ {
		if id = strconv.Itoa(n); users.find(passwdWidth, idColumn, id) == nil && groups.find(groupWidth, idColumn, id) == nil {
			break
		}
	}
	gid := id
	if group := groups.find(groupWidth, nameColumn, name); group != nil {
		gid = group[idColumn]
	} else if err := append(groups, []string{name, "x", gid, ""}).write(groupFile); err != nil {
		return err
	}
	// su and sudo want a shadow entry.
	if shadow := readTable(shadowFile); shadow != nil && shadow.find(2, nameColumn, name) == nil {
		if err := append(shadow, []string{name, "*", "", "", "", "", "", "", ""}).write(shadowFile); err != nil {
			return err
		}
	}
	return append(users, []string{name, "x", id, gid, "", home, bestShell()}).write(passwdFile)
}

// moveHome gives one of the image's users the workspace, and bash in place of a lesser shell.
func moveHome(name, home string) error {
	users := readTable(passwdFile)
	row := users.find(passwdWidth, nameColumn, name)
	if row == nil || row[homeColumn] == home {
		return nil
	}
	row[homeColumn] = home
	if shell := row[shellColumn]; !isShell(shell) || slices.Contains([]string{"/bin/sh", "/bin/ash"}, shell) {
		row[shellColumn] = bestShell()
	}
	return users.write(passwdFile)
}

func (t table) write(path string) error {
	var text strings.Builder
	for _, row := range t {
		text.WriteString(strings.Join(row, ":") + "\n")
	}
	return replaceFile(path, strings.NewReader(text.String()), int64(text.Len()))
}

// keepPath gives login shells the image's PATH, which most /etc/profile files overwrite.
func keepPath(path string) {
	if _, err := os.Stat("/etc/profile.d"); err != nil || path == "" || path == defaultPath {
		return
	}
	script := "export PATH='" + strings.ReplaceAll(path, "'", `'\''`) + "'\n"
	_ = replaceFile("/etc/profile.d/00-devgate-path.sh", strings.NewReader(script), int64(len(script)))
}

// environment returns a command's variables: the image's, the login's, the template's, then its own.
func (g *guest) environment(user *account, own []string) []string {
	g.mu.Lock()
	template := g.settings.Env
	g.mu.Unlock()
	image := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "TERM=") || strings.HasPrefix(pair, "PWD=")
	})
	login := []string{"USER=" + user.Name, "LOGNAME=" + user.Name, "HOME=" + user.Home, "SHELL=" + user.Shell}
	var env []string
	index := map[string]int{}
	for _, pair := range slices.Concat([]string{"PATH=" + defaultPath}, image, login, template, own) {
		name, _, _ := strings.Cut(pair, "=")
		if i, ok := index[name]; ok {
			env[i] = pair
		} else {
			index[name], env = len(env), append(env, pair)
		}
	}
	return env
}

func lookUpEnv(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}
