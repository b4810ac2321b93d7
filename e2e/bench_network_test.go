package e2e

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"devgate/internal/testing/testrig"
)

// BenchmarkNetwork has a box in the mode proxy and one in the mode open call a server at the open box's router, which is
// this machine. Programs in the box take the times.
func BenchmarkNetwork(b *testing.B) {
	const mib = 1024
	prepare := func(script string) func(*testing.B) (ours, theirs side) {
		return func(b *testing.B) (ours, theirs side) {
			open := startGateway(b, onDocker, openNetwork).as(alice, "bench")
			router := strings.Fields(open.ssh("ip route show default").ok())[2]
			listener, err := net.Listen("tcp", router+":0")
			if err != nil {
				testrig.Skip(b, "the engine's bridge is not on this machine")
			}
			b.Cleanup(func() { listener.Close() })
			block := sampleBytes(1 << 20)
			go func() {
				_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path == "/large" {
						w.Header().Set("Content-Length", strconv.Itoa(mib<<20))
						for range mib {
							_, _ = w.Write(block)
						}
					}
				}))
			}()
			proxied := startGateway(b, onDocker, fmt.Sprintf("templates: {default: {network: {allow: [%s]}}}", router)).as(alice, "bench")
			measure := func(box *client) side {
				return func() (times []time.Duration) {
					for seconds := range strings.FieldsSeq(box.ssh(fmt.Sprintf("%s curl -fsS -w '%%{time_total} ' "+script, noProxySettings, listener.Addr())).ok()) {
						took, err := time.ParseDuration(seconds + "s")
						must(b, err)
						times = append(times, took)
					}
					return times
				}
			}
			return measure(proxied), measure(open)
		}
	}
	const baseline = "the mode `open`"
	contest{name: "download", work: "Download 1 GiB to a file, in the mode `proxy`", baseline: baseline, rounds: 5, mib: mib, target: 0.8}.
		run(b, prepare("-o large http://%s/large; rm large"))
	contest{name: "discard", work: "The same, to /dev/null", baseline: baseline, rounds: 5, mib: mib, target: 0.8}.
		run(b, prepare("-o /dev/null http://%s/large"))
	contest{name: "connection", work: "A new connection and one request", baseline: baseline, rounds: 5}.
		run(b, prepare("-H 'Connection: close' 'http://%s/[1-100]'"))
}
