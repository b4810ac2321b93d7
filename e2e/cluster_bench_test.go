package e2e

import (
	"testing"

	"devgate/internal/testing/testrig"
)

func BenchmarkClusterLink(b *testing.B) {
	const mib = 256
	kubeconfig := testrig.WholeCluster(b)
	var boxes []*client
	for _, link := range []string{"network", "exec"} {
		g := clusterGateway(b, kubeconfig, "backends: {cluster: {link: "+link+"}}")
		g.start()
		box := g.as(alice, "bench")
		box.ssh("true").ok()
		boxes = append(boxes, box.shared())
	}
	both := func(treat func(*client) side) func(*testing.B) (ours, theirs side) {
		return func(*testing.B) (ours, theirs side) { return treat(boxes[0]), treat(boxes[1]) }
	}
	contest{name: "command", work: "A command by the pod network", baseline: "exec stream", rounds: 200}.
		run(b, both(func(c *client) side { return c.logsIn() }))
	contest{name: "down", work: "256 MiB down the pod network", baseline: "exec stream", rounds: 5, mib: mib}.
		run(b, both(func(c *client) side { return execDown(c, mib) }))
}
