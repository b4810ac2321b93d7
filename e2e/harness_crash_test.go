package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"devgate/internal/testing/testrig"
)

// A crashRig is a Docker gateway that can be killed at each step of its work on the engine.
type crashRig struct {
	*gateway
	agent *client
	label string
	// left counts down the points before the kill: one before and one after each request that changes something.
	left   atomic.Int64
	victim atomic.Pointer[os.Process]
	// atTag is set if the kill came at the writing of a workspace's tag, for which no command waits.
	atTag atomic.Bool
}

func startCrashRig(t *testing.T, configs ...string) *crashRig {
	t.Helper()
	socket, ok := strings.CutPrefix(testrig.DockerHost(t), "unix://")
	if !ok {
		testrig.Skip(t, "the engine is not on a Unix socket")
	}
	r := &crashRig{}
	front := testrig.TempDir(t) + "/engine.sock"
	listener, err := net.Listen("unix", front)
	must(t, err)
	// point reports whether the gateway is now dead.
	point := func(request *http.Request) bool {
		if request.Method == http.MethodGet || request.Method == http.MethodHead || r.left.Add(-1) != 0 {
			return false
		}
		r.atTag.Store(request.Header.Get("Tag") != "")
		_ = r.victim.Load().Kill()
		return true
	}
	engine := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", "engine" },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", socket)
		}},
		ModifyResponse: func(response *http.Response) error {
			if point(response.Request) {
				return io.EOF
			}
			return nil
		},
		ErrorLog: log.New(io.Discard, "", 0),
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.Contains(request.URL.Path, "/volumes/") {
			body, _ := io.ReadAll(request.Body)
			request.Body = io.NopCloser(bytes.NewReader(body))
			if strings.Contains(request.URL.Path+string(body), "-tag") {
				request.Header.Set("Tag", "yes")
			}
		}
		if !point(request) {
			engine.ServeHTTP(w, request)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })

	r.gateway = newGateway(t, onDocker, append([]string{fmt.Sprintf("backends: {docker: {host: 'unix://%s'}}", front)}, configs...)...)
	r.label = r.gatewayLabel()
	r.start()
	r.agent = r.as(alice, "agent")
	return r
}

// crashAtEachStep runs a gateway command again and again, and kills the gateway one point later each time, until the
// command gets through. After each restart, check must find the boxes whole, and nothing else may be left.
func (r *crashRig) crashAtEachStep(line string, prepare, check func()) {
	r.t.Helper()
	for point := int64(1); ; point++ {
		prepare()
		r.victim.Store(r.cmd.Process)
		r.left.Store(point)
		outcome := r.agent.ssh(line)
		if r.left.Swap(-1) > 0 {
			outcome.ok()
			if point < 3 {
				r.t.Fatalf("%s made no request that it could be killed at", line)
			}
			check()
			return
		}
		if outcome.status != 0 || !r.atTag.Load() {
			outcome.fails(255)
		}
		r.kill()
		r.start()
		check()
		r.awaitNoLeaks(onDocker, r.label)
	}
}

// awaitNoLeaks waits until the backend has one container and one workspace for each of alice's boxes, and no more.
func (g *gateway) awaitNoLeaks(on target, label string) {
	g.t.Helper()
	boxes := len(strings.Fields(boxStates(g.as(alice, "agent"))))
	testrig.Eventually(g.t, "what was cut short to be removed", func() bool {
		containers, workspaces := g.held(on, label)
		links, _ := os.ReadDir(g.path("state", "links"))
		return slices.Equal([]int{len(containers), len(workspaces), len(links)}, []int{boxes, boxes, boxes})
	})
}
