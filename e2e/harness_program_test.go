package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"devgate/internal/testing/testrig"
)

func TestMain(m *testing.M) {
	testrig.Widen()
	m.Run()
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
	return withGuest(t, gatewayBuild("program", false)).Path(t)
}

func gatewayBuild(name string, static bool) testrig.Build {
	return testrig.Build{Name: name, Package: "devgate/cmd/devgate", Static: static, Flags: []string{"-ldflags", "-s -w"}}
}

// withGuest embeds the guest as `make build` does, but through an overlay, so that the checkout is not written to.
func withGuest(t testing.TB, build testrig.Build) testrig.Build {
	t.Helper()
	embedded, err := filepath.Abs("../devbox/guestbin/bin/guest-linux-" + runtime.GOARCH)
	must(t, err)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {embedded: testrig.Guest(t)}})
	must(t, err)
	path := filepath.Join(testrig.TempDir(t), "overlay.json")
	must(t, os.WriteFile(path, overlay, 0o600))
	build.Flags = append(build.Flags, "-tags", "embedguest", "-overlay", path)
	return build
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
