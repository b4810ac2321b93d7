package e2e

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"devgate/internal/store"
)

func BenchmarkCrowd(b *testing.B) {
	contest{name: "running", work: "Login among 200 running boxes and 2,000 connections", baseline: "an idle gateway", rounds: 100, target: 1.5}.
		run(b, func(b *testing.B) (ours, theirs side) {
			g := startGateway(b, onDocker, benchImage)
			g.crowd(200, 10)
			b.Cleanup(func() {
				noteMemory(b, "The gateway's peak with 200 running boxes and 2,000 connections", g.peakMiB(), 500)
			})
			return g.as(alice, "bench").logsIn(), startBenchBox(b, onDocker).logsIn()
		})
	contest{name: "stopped", work: "Login among 10,000 stopped boxes", baseline: "an idle gateway", rounds: 100}.
		run(b, func(b *testing.B) (ours, theirs side) {
			g := newGateway(b, onLocal)
			g.withStore(func(state *store.Store) {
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
			g.start()
			return g.as(alice, "bench").logsIn(), startGateway(b, onLocal).as(alice, "bench").logsIn()
		})
}

// crowd starts boxes, and keeps connections open to each. Every connection has a command that waits for input.
func (g *gateway) crowd(boxes, connectionsEach int) {
	gateway := g.as(alice, "any").endpoint
	var group errgroup.Group
	group.SetLimit(4)
	for i := range boxes * connectionsEach {
		to := gateway
		to.login, to.lasting = "crowd-"+strconv.Itoa(i%boxes), true
		group.Go(func() error {
			client, err := to.dial()
			if err != nil {
				return err
			}
			g.t.Cleanup(func() {
				if _, _, err := client.SendRequest("keepalive@openssh.com", true, nil); err != nil {
					g.t.Errorf("a connection did not last: %v", err)
				}
				_ = client.Close()
			})
			session, err := client.NewSession()
			if err != nil {
				return err
			}
			_, _ = session.StdinPipe()
			output, _ := session.StdoutPipe()
			if err := session.Start("echo; exec cat"); err != nil {
				return err
			}
			_, err = io.ReadFull(output, make([]byte, 1))
			return err
		})
	}
	must(g.t, group.Wait())
}

var residentKiB = regexp.MustCompile(`(?s)VmRSS:\s+(\d+) kB.*RssAnon:\s+(\d+) kB`)

// The guest is the box's process 1. What is not its own is the pages of its program, which all boxes share.
func BenchmarkIdleGuest(b *testing.B) {
	box := startBenchBox(b, onDocker)
	if first := box.ssh("cat /proc/1/cmdline").ok(); !strings.Contains(first, "guest") {
		b.Fatalf("process 1 is %q, not the guest", first)
	}
	measure := func(when string) {
		time.Sleep(5 * time.Second) // to be idle
		match := residentKiB.FindStringSubmatch(box.ssh("cat /proc/1/status").ok())
		if match == nil {
			b.Fatal("the guest's status has no VmRSS and RssAnon")
		}
		all, _ := strconv.ParseFloat(match[1], 64)
		own, _ := strconv.ParseFloat(match[2], 64)
		noteMemory(b, fmt.Sprintf("An idle guest %s (%.1f MiB of it its own)", when, own/1024), all/1024, 8)
	}
	measure("in a new box")
	for b.Loop() {
		for range 100 {
			box.ssh("true").ok()
		}
		execUp(box, 256)()
		execDown(box, 256)()
	}
	b.ReportMetric(0, "ns/op")
	measure("after 100 logins and 256 MiB each way")
}
