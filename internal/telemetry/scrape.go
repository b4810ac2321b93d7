package telemetry

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Census is what there is at one moment.
type Census struct {
	Connections, Sessions int
	// Boxes has a count for each backend and state.
	Boxes map[[2]string]int
	Pools []Pool
}

// Pool counts a template's warm boxes.
type Pool struct {
	Template    string
	Size, Ready int
}

// Watch has scrapes report what take returns, which is called for one scrape at a time.
func (r *Recorder) Watch(take func(context.Context) (Census, error)) {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(namespace+"_"+name, help, labels, nil)
	}
	r.registry.MustRegister(&censusCollector{
		take:        take,
		connections: describe("connections", "Connections that are logged in."),
		sessions:    describe("sessions", "Shells, commands and subsystems that are open."),
		boxes:       describe("boxes", "Boxes, as the store has them.", "backend", "state"),
		warm:        describe("warm_boxes", "Warm boxes that are ready.", "template"),
		wanted:      describe("warm_boxes_wanted", "Warm boxes that a template asks for.", "template"),
	})
}

type censusCollector struct {
	connections, sessions, boxes, warm, wanted *prometheus.Desc

	// mu keeps scrapes to one of the store's readers, which logins need too.
	mu   sync.Mutex
	take func(context.Context) (Census, error)
}

func (c *censusCollector) Describe(to chan<- *prometheus.Desc) {
	to <- c.connections
	to <- c.sessions
	to <- c.boxes
	to <- c.warm
	to <- c.wanted
}

func (c *censusCollector) Collect(to chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	c.mu.Lock()
	census, err := c.take(ctx)
	c.mu.Unlock()
	if err != nil {
		to <- prometheus.NewInvalidMetric(c.boxes, err)
	}
	gauge := func(of *prometheus.Desc, value int, labels ...string) {
		to <- prometheus.MustNewConstMetric(of, prometheus.GaugeValue, float64(value), labels...)
	}
	gauge(c.connections, census.Connections)
	gauge(c.sessions, census.Sessions)
	for labels, count := range census.Boxes {
		gauge(c.boxes, count, labels[:]...)
	}
	for _, pool := range census.Pools {
		gauge(c.warm, pool.Ready, pool.Template)
		gauge(c.wanted, pool.Size, pool.Template)
	}
}

// Handler serves the metrics. A store that cannot be read costs only those of boxes.
func (r *Recorder) Handler() http.Handler {
	return promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4})
}
