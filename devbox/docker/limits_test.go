package docker

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"devgate/internal/config"
)

func TestTheUsualLimitsFitTheEnginesMachineAndWhatItEnforces(t *testing.T) {
	const both, podman = `"MemoryLimit": true, "PidsLimit": true`, `{"host": {"memTotal": 8589934592, "cpus": 4, "cgroupControllers": ["memory", "pids"], `
	for _, c := range []struct {
		info, runtime string
		given, want   config.Resources
	}{
		{info: `{"MemTotal": 8589934592, "NCPU": 4, ` + both + `}`, want: config.Resources{Memory: 6 << 30, PIDs: 4096}},
		{info: `{"MemTotal": 1073741824, "NCPU": 1, ` + both + `}`, want: config.Resources{Memory: 768 << 20, PIDs: 2048}},
		{info: `{"MemTotal": 274877906944, "NCPU": 64, ` + both + `}`, want: config.Resources{Memory: 192 << 30, PIDs: 32768}},
		{info: `{"MemTotal": 8589934592, ` + both + `}`, given: config.Resources{Memory: 9 << 30}, want: config.Resources{Memory: 9 << 30, PIDs: 4096}},
		{info: `{"MemTotal": 8589934592, ` + both + `}`, runtime: "runsc", want: config.Resources{Memory: 6 << 30}},
		{info: `{"MemTotal": 8589934592, "PidsLimit": true}`, want: config.Resources{PIDs: 4096}},
		{info: `{"MemTotal": 8589934592, "CgroupDriver": "none", ` + both + `}`},
		{info: podman + `"cgroupVersion": "v2", "security": {"rootless": true}}}`, want: config.Resources{Memory: 6 << 30, PIDs: 4096}},
		{info: podman + `"cgroupVersion": "v1", "security": {"rootless": true}}}`},
	} {
		engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if strings.HasPrefix(c.info, podman) {
				w.Header().Set("Libpod-Api-Version", "4.3.1")
			}
			_, _ = io.WriteString(w, c.info)
		}))
		backend := New(Config{Settings: config.Backend{Type: "docker", Host: "tcp://" + engine.Listener.Addr().String(), Runtime: c.runtime}})
		if got, err := backend.withUsualLimits(t.Context(), c.given); got != c.want || err != nil {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
		_ = backend.Close()
		engine.Close()
	}
}
