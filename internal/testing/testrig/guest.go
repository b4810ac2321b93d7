package testrig

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Guest returns the path of the guest program, built static for this machine's architecture. Any user can run it. The
// file is shared, and outlasts the test: do not change or move it.
func Guest(t testing.TB) string {
	t.Helper()
	path, err := buildGuest()
	if err != nil {
		t.Fatalf("building the guest: %v", err)
	}
	return path
}

// The go command needs these as they were before any test changed them.
var (
	startDir, _ = os.Getwd()
	startEnv    = os.Environ()
)

func goCommand(args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = startDir
	cmd.Env = append(slices.Clone(startEnv), "CGO_ENABLED=0")
	return cmd
}

// buildGuest uses one folder for each user and checkout, so that the go command links the guest only when it has
// changed, and nothing piles up.
var buildGuest = sync.OnceValues(func() (string, error) {
	module, err := goCommand("env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env: %w", err)
	}
	if err := dependOnSources(filepath.Dir(strings.TrimSpace(string(module)))); err != nil {
		return "", err
	}
	sum := sha256.Sum256(module)
	dir := fmt.Sprintf("/tmp/devgate-test-guest-%d-%x", os.Geteuid(), sum[:4])
	lock, err := lockOwnDir(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()

	path := filepath.Join(dir, "devgate-guest")
	if out, err := goCommand("build", "-trimpath", "-o", path, "devgate/cmd/devgate-guest").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})

// dependOnSources keeps `go test` from reusing a result after the programs under test have changed. Its cache knows
// only of the files that the test binary itself has looked at.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
}

// lockOwnDir makes dir if need be, and keeps other test binaries out of it until the file is closed.
func lockOwnDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return nil, err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s belongs to another user; remove it", dir)
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
