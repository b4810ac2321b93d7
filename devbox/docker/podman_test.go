package docker

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"devgate/internal/config"
)

func TestLimitsThatPodmanWouldIgnoreAreRefused(t *testing.T) {
	all := []string{"cpu", "memory", "pids"}
	for _, c := range []struct {
		cgroups     string
		rootless    bool
		controllers []string
		limits      config.Resources
		refused     string
	}{
		{"v1", false, all, config.Resources{CPUs: 1, Memory: 1 << 30, PIDs: 100}, ""},
		{"v1", true, all, config.Resources{Memory: 1 << 30}, "resources.memory"},
		{"v2", true, all[1:], config.Resources{Memory: 1 << 30, PIDs: 100}, ""},
		{"v2", true, all[1:], config.Resources{CPUs: 1}, "resources.cpus"},
		{"v2", false, all[:2], config.Resources{PIDs: 100}, "resources.pids"},
	} {
		host := podmanHost{CgroupVersion: c.cgroups, CgroupControllers: c.controllers}
		host.Security.Rootless = c.rootless
		if err := host.check("", c.limits); (err == nil) != (c.refused == "") || err != nil && !strings.Contains(err.Error(), c.refused) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestPodmanIsKnownAndListedWithoutItsSlowCalls(t *testing.T) {
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Libpod-Api-Version", "4.3.1")
		switch path.Base(r.URL.Path) {
		case "version", "info":
			t.Errorf("the engine was asked for %s", r.URL.Path)
		case "json":
			_, _ = io.WriteString(w, "[]")
		default:
			_, _ = io.WriteString(w, "{}")
		}
	}))
	defer engine.Close()
	backend := New(Config{Settings: config.Backend{Type: "docker", Host: "tcp://" + engine.Listener.Addr().String()}})
	defer backend.Close()
	if podman, err := backend.isPodman(t.Context()); !podman || err != nil {
		t.Errorf("got %v, %v", podman, err)
	}
	if _, err := backend.List(t.Context()); err != nil {
		t.Error(err)
	}
}
