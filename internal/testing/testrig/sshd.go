package testrig

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"sync"
	"testing"
)

// Machine is OpenSSH's own server on loopback, standing for another machine. It lets in the user who runs the test.
type Machine struct {
	Address, User, IdentityFile, KnownHosts string
	// Home is the user's home directory there, which starts empty.
	Home string

	mu    sync.Mutex
	conns []net.Conn
	down  bool
}

// StartMachine serves until the test ends. The machine has an ECDSA and an Ed25519 host key, and KnownHosts has only
// the first. Each of settings is a line of sshd's config, which beats the rig's own.
func StartMachine(t testing.TB, settings ...string) *Machine {
	t.Helper()
	const sshd = "/usr/sbin/sshd"
	Need(t, sshd, "ssh-keygen")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := TempDir(t)
	path := func(name string) string { return filepath.Join(dir, name) }
	account, err := user.Current()
	must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	m := &Machine{
		Address: listener.Addr().String(), User: account.Username,
		IdentityFile: path("id"), KnownHosts: path("known_hosts"), Home: path("home"),
	}
	var serving sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		m.SetDown(true)
		serving.Wait()
	})
	must(os.Mkdir(m.Home, 0o700))
	if os.Getuid() == 0 {
		must(os.MkdirAll("/run/sshd", 0o755))
	}
	for name, kind := range map[string]string{"id": "ed25519", "host_ed25519": "ed25519", "host_ecdsa": "ecdsa"} {
		must(exec.Command("ssh-keygen", "-q", "-t", kind, "-N", "", "-f", path(name)).Run())
	}
	hostKey, err := os.ReadFile(path("host_ecdsa.pub"))
	must(err)
	must(os.WriteFile(m.KnownHosts, fmt.Appendf(nil, "[127.0.0.1]:%d %s", listener.Addr().(*net.TCPAddr).Port, hostKey), 0o600))
	arguments := []string{"-i", "-f", os.DevNull, "-E", path("log"), "-h", path("host_ed25519"), "-h", path("host_ecdsa")}
	for _, setting := range append(settings, "AuthorizedKeysFile "+path("id.pub"), "StrictModes no", "SetEnv HOME="+m.Home) {
		arguments = append(arguments, "-o", setting)
	}
	// One sshd for each connection, as under inetd, puts the connections in the test's hands.
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if m.admit(conn) {
				serving.Go(func() { serveSSH(conn, exec.Command(sshd, arguments...)) })
			}
		}
	})
	return m
}

func (m *Machine) admit(conn net.Conn) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down {
		_ = conn.Close()
		return false
	}
	m.conns = append(m.conns, conn)
	return true
}

func serveSSH(conn net.Conn, sshd *exec.Cmd) {
	defer conn.Close()
	stdin, err := sshd.StdinPipe()
	if sshd.Stdout = conn; err != nil || sshd.Start() != nil {
		return
	}
	go func() {
		_, _ = io.Copy(stdin, conn)
		_ = stdin.Close()
	}()
	_ = sshd.Wait()
}

// SetDown cuts every connection and refuses new ones, or ends that.
func (m *Machine) SetDown(down bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down = down; down {
		for _, conn := range m.conns {
			_ = conn.Close()
		}
	}
}

// Connections counts those that the machine has taken.
func (m *Machine) Connections() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.conns)
}
