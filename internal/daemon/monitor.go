package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"devgate/devbox"
	"devgate/gateway"
	"devgate/internal/telemetry"
)

// The phases of a gateway, as /readyz names them.
const (
	starting = "starting"
	serving  = "ready"
	draining = "draining"
)

// monitor is the server on metrics_listen.
type monitor struct {
	http.Server
	phase   atomic.Value
	address string
}

// startMonitor comes before all that can take long, so that no supervisor takes a slow start for a hang.
func (s *setup) startMonitor(ctx context.Context) (*monitor, error) {
	m := &monitor{}
	m.phase.Store(starting)
	if s.MetricsListen == "" {
		return m, nil
	}
	listener, err := listen(ctx, s.MetricsListen, "metrics_listen")
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", s.telemetry.Handler())
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		phase := m.phase.Load()
		if phase != serving {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintln(w, phase)
	})
	m.address, m.Handler, m.ErrorLog = listener.Addr().String(), routes, slog.NewLogLogger(s.log.Handler(), slog.LevelWarn)
	m.ReadTimeout, m.WriteTimeout, m.IdleTimeout, m.MaxHeaderBytes = 10*time.Second, 30*time.Second, 90*time.Second, 16<<10
	// Its clients must not use up the descriptors that logins need.
	const mostClients = 256
	go func() { _ = m.Serve(netutil.LimitListener(listener, mostClients)) }()
	return m, nil
}

func (s *setup) takeCensus(ctx context.Context, server *gateway.Server, boxes *devbox.Manager) (telemetry.Census, error) {
	census := telemetry.Census{Boxes: map[[2]string]int{}}
	census.Connections, census.Sessions = server.Load()
	for _, pool := range boxes.Pools() {
		census.Pools = append(census.Pools, telemetry.Pool(pool))
	}
	counts, err := s.state.TallyBoxes(ctx)
	if err != nil {
		return census, err
	}
	for _, template := range s.live.Get().Templates {
		census.Boxes[[2]string{template.Backend, "running"}], census.Boxes[[2]string{template.Backend, "stopped"}] = 0, 0
	}
	for _, count := range counts {
		census.Boxes[[2]string{count.Backend, "running"}] = count.Running
		census.Boxes[[2]string{count.Backend, "stopped"}] = count.All - count.Running
	}
	return census, nil
}

func (s *setup) collector() telemetry.Collector {
	return telemetry.Collector{URL: s.TracesEndpoint, Headers: s.TracesHeaders}
}
