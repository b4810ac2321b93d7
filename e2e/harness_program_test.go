package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"devgate/internal/testing/testrig"
)

// built is the program under test. The first test to need it builds it.
var built struct {
	once sync.Once
	dir  string
	err  error
}

func TestMain(m *testing.M) {
	m.Run()
	if built.dir != "" {
		_ = os.RemoveAll(built.dir)
	}
	if err := reportBenchmarks(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// program returns the path of devgate: DEVGATE_TEST_PROGRAM, or else a build of this checkout.
func program(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("DEVGATE_TEST_PROGRAM"); path != "" {
		return path
	}
	guest := testrig.Guest(t)
	built.once.Do(func() {
		if built.dir, built.err = os.MkdirTemp("", "devgate-e2e"); built.err == nil {
			built.err = buildProgram(built.dir, guest, false)
		}
	})
	if built.err != nil {
		t.Fatalf("building devgate: %v", built.err)
	}
	return filepath.Join(built.dir, "devgate")
}

// buildProgram embeds the guest as `make build` does, but through an overlay, so that the checkout is not written to.
// With the race detector, a static program has the C library linked in, which spares compiling everything again.
func buildProgram(dir, guest string, static bool) error {
	embedded, err := filepath.Abs("../devbox/guestbin/bin/guest-linux-" + runtime.GOARCH)
	if err != nil {
		return err
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {embedded: guest}})
	if err != nil {
		return err
	}
	overlayPath := filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(overlayPath, overlay, 0o600); err != nil {
		return err
	}
	link, env := "-s -w", os.Environ()
	if static && hasRaceDetector() {
		link += " -linkmode external -extldflags -static"
	} else if static {
		env = append(env, "CGO_ENABLED=0")
	}
	cmd := exec.Command("go", "build", fmt.Sprint("-race=", hasRaceDetector()), "-tags", "embedguest", "-overlay", overlayPath,
		"-ldflags", link, "-o", dir, "devgate/cmd/devgate")
	cmd.Env = env
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var portsGiven sync.Map

// freePort returns a loopback port that nothing listens on, and never the same one twice. It is below the range from
// which the kernel picks, so no connection takes it in the meantime.
func freePort() int {
	for {
		port := 10000 + rand.IntN(22000)
		if _, given := portsGiven.LoadOrStore(port, true); given {
			continue
		}
		if listener, err := net.Listen("tcp", loopback(port)); err == nil {
			listener.Close()
			return port
		}
	}
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// writeFile writes a private file and the folders above it. A reader sees the old content or the new, never a part.
func writeFile(t testing.TB, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path+".new", []byte(content), 0o600))
	must(t, os.Rename(path+".new", path))
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
