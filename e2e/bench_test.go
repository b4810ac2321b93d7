package e2e

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"devgate/internal/store"
	"devgate/internal/testrig"
)

// A benchRow is something that a user waits for. It is timed against devgate and against sshd, in turns.
type benchRow struct {
	name string
	do   func(*client)
}

var benchRows = []benchRow{
	{"login", func(c *client) { c.ssh("true").ok() }},
	// By default a client may agree on different key exchanges with the two servers, whose costs differ.
	{"login-same-kex", func(c *client) { c.run("", "ssh", "-o", "KexAlgorithms=curve25519-sha256", host, "true").ok() }},
}

// startBenchBox starts a Docker box in the reference's own image.
func startBenchBox(b *testing.B) *client {
	if hasRaceDetector() {
		b.Fatal("the race detector distorts the figures; use `make bench`")
	}
	box := startGateway(b, onDocker, "templates: {default: {image: "+testrig.SSHDImage+"}}").as(alice, "bench")
	box.ssh("true").ok()
	return box
}

func BenchmarkAgainstSSHD(b *testing.B) {
	servers := [2]*client{startBenchBox(b), startSSHD(b, "root")}
	for _, row := range benchRows {
		b.Run(row.name, func(b *testing.B) { compare(b, row, servers, "devgate", "sshd") })
	}
}

func BenchmarkLoginAmongStoppedBoxes(b *testing.B) {
	crowded := newGateway(b, onLocal)
	crowded.withStore(func(state *store.Store) {
		for i := range 10000 {
			box := store.Box{
				ID: store.NewID(), Owner: "crowd", Thread: strconv.Itoa(i), Backend: "local", Container: store.NewID(), Workspace: store.NewID(),
				TTL: 24 * time.Hour, Created: time.Now(), Used: time.Now(),
			}
			must(b, state.AddResources(b.Context(),
				store.Resource{ID: box.Container, Kind: store.Container, Backend: "local"},
				store.Resource{ID: box.Workspace, Kind: store.Workspace, Backend: "local"}))
			must(b, state.PutBox(b.Context(), box))
		}
	})
	crowded.start()
	compare(b, benchRows[0], [2]*client{crowded.as(alice, "bench"), startGateway(b, onLocal).as(alice, "bench")}, "crowded", "empty")
}

// compare times a row on two servers in turns, and reports the first as a ratio to the second.
func compare(b *testing.B, row benchRow, servers [2]*client, first, second string) {
	for _, server := range servers {
		row.do(server) // to fill caches
	}
	var times [2][]time.Duration
	for round := 0; b.Loop(); round++ {
		// Neither is always first.
		for _, i := range []int{round % 2, 1 - round%2} {
			start := time.Now()
			row.do(servers[i])
			times[i] = append(times[i], time.Since(start))
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, rank := range map[string]int{"p50": 50, "p95": 95} {
		measured, baseline := percentileMS(times[0], rank), percentileMS(times[1], rank)
		b.ReportMetric(measured, name+"-"+first+"-ms")
		b.ReportMetric(baseline, name+"-"+second+"-ms")
		b.ReportMetric(measured/baseline, name+"-ratio")
	}
}

// percentileMS uses the nearest rank.
func percentileMS(times []time.Duration, rank int) float64 {
	sorted := slices.Sorted(slices.Values(times))
	return sorted[(len(sorted)*rank+99)/100-1].Seconds() * 1000
}

var residentKiB = regexp.MustCompile(`VmRSS:\s+(\d+) kB`)

// The guest is the box's process 1. It is measured when the box is new, and again once it has served b.N logins.
func BenchmarkIdleGuest(b *testing.B) {
	box := startBenchBox(b)
	if first := box.ssh("cat /proc/1/cmdline").ok(); !strings.Contains(first, "guest") {
		b.Fatalf("process 1 is %q, not the guest", first)
	}
	resident := func() float64 {
		time.Sleep(2 * time.Second) // to be idle
		match := residentKiB.FindStringSubmatch(box.ssh("cat /proc/1/status").ok())
		if match == nil {
			b.Fatal("the guest's status has no VmRSS")
		}
		kib, err := strconv.ParseFloat(match[1], 64)
		must(b, err)
		return kib / 1024
	}
	fresh := resident()
	for b.Loop() {
		box.ssh("true").ok()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(fresh, "new-rss-MiB")
	b.ReportMetric(resident(), "used-rss-MiB")
}
