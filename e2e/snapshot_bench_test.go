package e2e

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"devgate/internal/testing/testrig"
)

// growFiles adds 1 GiB to 50,000 files in 500 folders. Nine in ten get 4 KiB. The content is cut from the image's
// own programs and libraries, so it compresses as real files do.
const growFiles = `
import glob, os
paths = sorted(glob.glob("/usr/bin/*") + glob.glob("/usr/lib/python3*/**", recursive=True))
corpus = b"".join(open(p, "rb").read() for p in paths if os.path.isfile(p) and not os.path.islink(p))
large, at = ((1 << 30) - 45000 * 4096) // 5000 + 1, 0
for i in range(50000):
    size = 4096 if i % 10 else large
    at = at if at + size < len(corpus) else 0
    os.makedirs(f"d{i // 100:03}", exist_ok=True)
    with open(f"d{i // 100:03}/f{i:05}", "ab") as f:
        f.write(corpus[at:at + size])
    at += size
`

// peakMiB is the most memory that the gateway's process has had.
func (g *gateway) peakMiB() float64 { return float64(g.memoryKiB("VmHWM")) / 1024 }

// It needs 16 GiB of disk.
func BenchmarkSnapshot(b *testing.B) {
	testrig.Need(b, "tar", "zstd")
	if testrig.Race() {
		b.Fatal("the race detector distorts the figures; use `make bench`")
	}
	g := newGateway(b, onDocker, offlineBoxes)
	label := g.gatewayLabel()
	g.start()
	agent, box := g.as(alice, "agent"), g.as(alice, "default")
	box.ssh("true").ok()
	container := strings.TrimSpace(docker(b, "ps", "-q", "--filter", "label="+label).ok())
	workspace := strings.TrimSpace(docker(b, "inspect", "-f", `{{range .Mounts}}{{if eq .Destination "/workspace"}}{{.Source}}{{end}}{{end}}`, container).ok())
	if _, err := os.ReadDir(workspace); err != nil {
		testrig.Skip(b, "tar must read the engine's volume, which takes root: "+err.Error())
	}
	grow := func(times int) {
		for range times {
			box.run(growFiles, "ssh", host, "python3 && sync -f .").ok()
		}
	}
	// Not through command, whose deadline is for tests.
	timed := func(script string) time.Duration {
		cmd := exec.Command("bash", "-o", "pipefail", "-c", script, "bash", workspace)
		cmd.Dir, cmd.Env = agent.dir, agent.environment()
		start := time.Now()
		finish(b, cmd).ok()
		return time.Since(start)
	}
	// measure returns the medians of a snapshot and of the baseline, and the peak memory of a gateway that did no more.
	measure := func(rounds int) (snapshot, baseline, peakMiB float64) {
		g.stop()
		g.start()
		box.ssh("true").ok()
		var times [2][]time.Duration
		for range rounds {
			times[0] = append(times[0], timed("ssh box snapshot create s"))
			timed("ssh box snapshot rm s")
			times[1] = append(times[1], timed(`tar -C "$1" -c . | zstd -q >plain.tar.zst`))
			timed("rm plain.tar.zst")
		}
		return percentileMS(times[0], 50), percentileMS(times[1], 50), g.peakMiB()
	}
	grow(1)
	size := decodeJSON[listedSnapshot](b, agent.ssh("snapshot create --json first").ok()).Size
	plainSize, err := strconv.ParseFloat(strings.TrimSpace(agent.run("", "sh", "-c", "tar -C "+workspace+" -c . | zstd | wc -c").ok()), 64)
	must(b, err)
	snapshot, baseline, peak := measure(5)
	grow(9)
	_, _, peakAtTen := measure(1)
	for b.Loop() { // with it, the function runs only once
		continue
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(snapshot, "snapshot-ms")
	b.ReportMetric(baseline, "tar-zstd-ms")
	b.ReportMetric(snapshot/baseline, "time-ratio")
	b.ReportMetric(float64(size)/plainSize, "size-ratio")
	b.ReportMetric(peak, "peak-1GiB-MiB")
	b.ReportMetric(peakAtTen, "peak-10GiB-MiB")
}
