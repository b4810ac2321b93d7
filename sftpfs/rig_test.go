//go:build linux

package sftpfs

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

// serveVariable makes the test program a server on its standard streams, as the guest runs it.
const serveVariable = "SFTPFS_TEST_SERVE"

const nobody = 65534

func TestMain(m *testing.M) {
	if os.Getenv(serveVariable) != "" {
		if err := Serve(os.Stdin, os.Stdout, unwatched{}); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	unix.Umask(0o022)
	goleak.VerifyTestMain(m)
}

// tester is what the helpers need of both testing and rapid.
type tester interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("this test needs %s", what)
	}
	t.Skipf("this test needs %s", what)
}

func ourServer(t tester) string {
	path, err := os.Executable()
	check(t, err)
	return path
}

// openSSHServer returns the program that is the standard. SFTP_SERVER names another release's.
func openSSHServer(t testing.TB) string {
	t.Helper()
	path := cmp.Or(os.Getenv("SFTP_SERVER"), "/usr/lib/openssh/sftp-server")
	if _, err := exec.LookPath(path); err != nil {
		missing(t, path+" (Debian's openssh-sftp-server), or its path in SFTP_SERVER")
	}
	return path
}

func serverEnv() []string {
	return append(os.Environ(), serveVariable+"=1", "GORACE=atexit_sleep_ms=0")
}

// place is where, and as whom, a server runs.
type place struct {
	unprivileged bool   // as nobody, if the tests run as root
	mounts       string // shell commands to run first, in a mount namespace of the server's own
}

func (p place) command(home, program string) *exec.Cmd {
	cmd := exec.Command(program)
	if p.mounts != "" {
		cmd = exec.Command("unshare", "-Urm", "sh", "-ec", p.mounts+`; cd "$PWD"; exec "$0"`, program)
	}
	if p.dropsRoot() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		if self, _ := os.Executable(); program == self {
			cmd.Path = "/proc/self/exe" // go test's directory is private
		}
	}
	cmd.Dir, cmd.Env = home, serverEnv()
	return cmd
}

func (p place) dropsRoot() bool { return p.unprivileged && os.Getuid() == 0 }

func needMounts(t *testing.T) {
	t.Helper()
	if out, err := exec.Command("unshare", "-Urm", "mount", "-t", "tmpfs", "none", t.TempDir()).CombinedOutput(); err != nil {
		missing(t, fmt.Sprintf("user namespaces and util-linux's unshare (%v: %s)", err, out))
	}
}

// newHome returns an empty directory whose parent is the test's too.
func (p place) newHome(t tester) string {
	root, err := os.MkdirTemp("", "sftpfs")
	check(t, err)
	root, err = filepath.EvalSymlinks(root)
	check(t, err)
	t.Cleanup(func() {
		tree(root) // for the access that it restores
		check(t, os.RemoveAll(root))
	})
	home := filepath.Join(root, "home")
	check(t, os.Mkdir(home, 0o755))
	if p.dropsRoot() {
		check(t, os.Chown(root, nobody, nobody))
		check(t, os.Chown(home, nobody, nobody))
	}
	return home
}

// tree describes everything under root, and gives the owner access to it on the way.
func tree(root string) []string {
	var lines []string
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err = cmp.Or(err, unix.Lstat(path, &st)); err != nil {
			lines = append(lines, err.Error())
			return nil
		}
		var content string
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			err = os.Chmod(path, 0o700)
		case unix.S_IFLNK:
			content, err = os.Readlink(path)
		case unix.S_IFREG:
			content, err = digest(path)
		}
		lines = append(lines, fmt.Sprintf("%q mode %o links %d owner %d:%d size %d modified %s %q %v",
			strings.TrimPrefix(path, root), st.Mode, st.Nlink, st.Uid, st.Gid, st.Size, stamp(st.Mtim.Sec), content, err))
		return nil
	})
	return lines
}

// digest hashes a file's data and where it lies, without reading its holes.
func digest(path string) (string, error) {
	if unix.Access(path, unix.R_OK) != nil {
		if err := os.Chmod(path, 0o600); err != nil {
			return "", err
		}
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum, block := sha256.New(), make([]byte, 4096)
	for at := int64(0); ; at += int64(len(block)) {
		if at, err = f.Seek(at, unix.SEEK_DATA); err != nil { // no more data
			return fmt.Sprintf("%x", sum.Sum(nil)[:8]), nil
		}
		n, _ := f.ReadAt(block, at)
		if data := strings.TrimRight(string(block[:n]), "\x00"); data != "" {
			fmt.Fprintf(sum, "%d %d %s", at, len(data), data)
		}
	}
}

// stamp hides the times that come from the clock, which moves between two servers' runs.
func stamp(seconds int64) string {
	if time.Since(time.Unix(seconds, 0)).Abs() < time.Hour {
		return "now"
	}
	return fmt.Sprint(seconds)
}

// compare runs script against both servers in twin directories. The replies, in order, and the
// files that are left must be the same.
func (p place) compare(t tester, openSSH string, script func(*client)) {
	t.Helper()
	var results [2][]string
	for i, program := range []string{openSSH, ourServer(t)} {
		c := p.connect(t, program)
		c.hello(protocolVersion)
		script(c)
		check(t, c.hangUp())
		results[i] = slices.Concat(c.transcript, tree(filepath.Dir(c.home)), []string{"the end"})
	}
	want, got := results[0], results[1]
	var differences []string
	for i := range min(len(want), len(got)) {
		if want[i] != got[i] && len(differences) < 10 {
			differences = append(differences, fmt.Sprintf("line %d\nOpenSSH: %.2000s\nours:    %.2000s", i, want[i], got[i]))
		}
	}
	if differences != nil {
		t.Fatalf("the servers differ:\n%s", strings.Join(differences, "\n"))
	}
}

type unwatched struct{}

func (unwatched) Writing(string)       {}
func (unwatched) Wrote(string)         {}
func (unwatched) Placed(string)        {}
func (unwatched) SetAttributes(string) {}
