package e2e

import (
	"context"
	"strings"
	"sync"
	"testing"

	"devgate/internal/link/wire"
	"devgate/internal/testing/modeltest"
)

const restartHint = "`box stop` restarts it"

// Each hostile guest has a box of its own, in which a command must end with this status and phrase. The remedy then
// has to work. A guest that keeps a command waiting gets its remedy meanwhile, since its own limit is a minute or two.
var hostileGuests = []struct {
	thread  string
	standIn standIn // nil for one that never dials
	waits   bool
	status  int
	phrase  string
	remedy  string
}{
	{"silent", nil, true, 0, "", "stop"},
	{"noise", sendNoise, true, 0, "", "rebuild"},
	{"never-set-up", answering(replyNothing), true, 0, "", "rm --force"},
	{"mute", onceLinked(replyNothing), false, 125, restartHint, "stop"},
	{"noise-after-hello", sendNoiseAfterHello, false, 125, restartHint, "stop"},
	{"flood", floodStreams, false, 125, restartHint, "rm --force"},
	{"proxy-flood", answering(floodProxy), false, 125, "too busy", "rm --force"},
	{"noisy-replies", onceLinked(replyNoise(4 << 20)), false, 255, restartHint, "rebuild"},
	{"oversized-replies", onceLinked(replyNoise(1 << 31)), false, 255, restartHint, "rm --force"},
	{"wrong-replies", onceLinked(replyWrongType), false, 255, restartHint, "rm --force"},
	{"huge-error", onceLinked(replyHugeError), false, 125, "[2J", "rm --force"},
	{"endless", onceLinked(replyEndlessly), false, 124, "", "rm --force"},
	{"never-ended", onceLinked(replyNeverEnded), false, 255, restartHint, "rm --force"},
}

func TestAHostileGuestHarmsOnlyItsOwnBox(t *testing.T) {
	t.Parallel()
	g := startAgentRig(t, onDocker, "chat")
	g.model.Script(modeltest.Forever(execCall("true")))
	neighbour := g.as(bob, "main")
	neighbour.ssh(startEcho).ok()
	// Not parallel subtests, of which only a few run at once: these mostly wait.
	var all sync.WaitGroup
	defer all.Wait()
	containers, banish := map[string]string{}, map[string]context.CancelFunc{}
	var haunting sync.WaitGroup
	defer haunting.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, guest := range hostileGuests {
		g.as(alice, guest.thread).ssh("echo kept >work").ok()
		row := strings.Fields(g.query("SELECT container || ' ' || token FROM boxes WHERE thread = '" + guest.thread + "'")[0])
		// The real guest is frozen, and the stand-in gets the link when the gateway starts again.
		containers[guest.thread] = "devgate-" + row[0]
		docker(t, "kill", "--signal", "STOP", containers[guest.thread]).ok()
		ctx, cancel := context.WithCancel(ctx)
		if banish[guest.thread] = cancel; guest.standIn != nil {
			haunting.Go(func() { guest.standIn.haunt(ctx, g.path("state", "links", row[0], wire.SocketName), row[1]) })
		}
	}
	usual := g.memoryKiB("VmHWM")
	g.kill()
	g.start()

	besiege := func() {
		for _, guest := range hostileGuests {
			login := g.as(alice, guest.thread).command("ssh", host, "true")
			all.Go(func() { _ = login.Run() })
		}
		if states := boxStates(g.agent); strings.Count(states, ":running") != len(hostileGuests) {
			t.Errorf("the boxes are %s", states)
		}
		neighbour.ssh(askEcho).prints("echo hello\n")
	}
	// The flood of streams and the endless output are each over 300 MiB.
	killWithin := func(most int) {
		grown, goroutines := (g.memoryKiB("VmHWM")-usual)>>10, g.killAndCountGoroutines()
		t.Logf("the gateway's peak memory grew by %d MiB, and it has %d goroutines", grown, goroutines)
		if grown > 256 || goroutines > most {
			t.Errorf("want at most 256 MiB and %d goroutines", most)
		}
	}
	besiege()
	killWithin(1500) // the proxy takes about 300 clients of a box
	all.Wait()
	g.start()
	besiege()
	if status := g.stop(); status != 0 {
		t.Errorf("after SIGTERM the gateway's status is %d", status)
	}
	all.Wait()
	g.start()

	for _, guest := range hostileGuests {
		all.Go(func() {
			t.Run(guest.thread, func(t *testing.T) {
				to := g.as(alice, "agent+"+guest.thread).endpoint
				agent := newClient(t, to)
				var waiting sync.WaitGroup
				defer waiting.Wait()
				waiting.Go(func() {
					if run := agent.ssh("run --max-turns 2 work"); run.status == 0 || !strings.Contains(run.stderr, "devgate: ") {
						t.Errorf("want an error from %v", run)
					}
				})
				if !guest.waits {
					used := agent.ssh("exec --json --timeout 1s true")
					if used.fails(guest.status, guest.phrase); len(used.stderr) > 4000 || strings.Contains(used.stderr, "\x1b") {
						t.Errorf("the guest's text is not cut and cleaned: %v", used)
					}
				}
				agent.ssh("box " + guest.remedy).ok()
				banish[guest.thread]()
				waiting.Wait()
				if guest.remedy != "stop" {
					docker(t, "container", "inspect", containers[guest.thread]).fails(1, "No such")
				}
				if guest.remedy != "rm --force" {
					agent.ssh("exec cat work").prints("kept\n")
				}
			})
		})
	}
	all.Wait()
	neighbour.ssh(askEcho).prints("echo hello\n")
	killWithin(150)
}
