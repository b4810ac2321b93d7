package e2e

import (
	"context"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

// A soakRig is a gateway under load, and what its clients were told.
type soakRig struct {
	*agentRig
	name, label string
	// outages is odd while this gateway or the engine is down.
	outages atomic.Int64
	workers []*soakWorker
	// descriptors is how many the gateway had at rest, before the load.
	descriptors int
}

// TestSoak loads two gateways that share an engine. One is killed again and again, and so is the engine. The other
// lives throughout, because only a long life shows what a process leaks.
func TestSoak(t *testing.T) {
	engineDir := os.Getenv("SOAK_ENGINE_DIR")
	if engineDir == "" {
		t.Skip("it takes minutes and kills its engine; `make soak` runs it")
	}
	if testrig.DockerHost(t) != "unix://"+engineDir+"/live/docker.sock" {
		t.Fatal("DOCKER_HOST is not the engine that was made for this test; use `make soak`")
	}
	length, err := time.ParseDuration(os.Getenv("SOAK_TIME"))
	must(t, err)
	seed := uint64(rand.Uint32())
	if text := os.Getenv("SOAK_SEED"); text != "" {
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("SOAK_SEED is %q; give a whole number", text)
		}
	}
	t.Logf("SOAK_TIME=%v SOAK_SEED=%d", length, seed)
	engine := func(verb string) {
		cmd := exec.Command("../scripts/engine", verb)
		cmd.Env = append(os.Environ(), "DEVGATE_ENGINE_DIR="+engineDir)
		finish(t, cmd).ok()
	}

	killed, lasting := startSoakRig(t, "killed", seed), startSoakRig(t, "lasting", seed+1)
	rigs := []*soakRig{killed, lasting}
	ctx, cancel := context.WithTimeout(t.Context(), length)
	var load sync.WaitGroup
	defer load.Wait()
	defer cancel()
	for _, r := range rigs {
		for _, w := range r.workers {
			load.Go(func() { w.work(ctx) })
		}
	}
	var memory []int
	load.Go(func() {
		for pause(ctx, time.Second) {
			memory = append(memory, lasting.memoryKiB("RssAnon"))
		}
	})

	random := rand.New(rand.NewPCG(seed, 0))
	var gatewayKills, engineKills int
	for round := 0; pause(ctx, between(random, 2*time.Second, 16*time.Second)); round++ {
		// Of five rounds, three kill the gateway, one the engine, and one both.
		killGateway, killEngine := round%5 != 1, round%5 == 1 || round%5 == 3
		hit := rigs[:1]
		if killEngine {
			hit = rigs
		}
		for _, r := range hit {
			r.outages.Add(1)
		}
		if killEngine {
			engine([]string{"kill-all", "kill"}[engineKills%2])
			engineKills++
		}
		if killGateway {
			killed.kill()
			gatewayKills++
		}
		time.Sleep(between(random, 0, time.Second))
		if killGateway {
			killed.start()
		}
		if killEngine {
			engine("revive")
		}
		for _, r := range hit {
			r.outages.Add(1)
		}
	}
	load.Wait()
	t.Logf("the gateway was killed %d times, and the engine %d times", gatewayKills, engineKills)
	if gatewayKills == 0 || engineKills == 0 {
		t.Error("that is too few; raise SOAK_TIME")
	}

	wantFlat(t, memory)
	for _, r := range rigs {
		r.wantStatesTrue()
		r.wantRunsEnded()
		for _, w := range r.workers {
			w.wantAcknowledgedKept()
		}
		r.report()
		r.wantNoLeaks()
	}
}

func startSoakRig(t *testing.T, name string, seed uint64) *soakRig {
	t.Helper()
	r := &soakRig{name: name, agentRig: startAgentRig(t, onDocker, "responses", "{limits: {runs: 0}, templates: {default: {warm: 1}}}")}
	r.model.Script(modeltest.Forever(modeltest.Func(soakModel)))
	r.label = "devgate.gateway=" + r.query("SELECT value FROM meta WHERE key = 'gateway_id'")[0]
	for i, tasks := range [][]soakTask{soakLogins, soakRuns, soakChanges} {
		r.workers = append(r.workers, newSoakWorker(r, "t"+strconv.Itoa(i), tasks, rand.New(rand.NewPCG(seed, uint64(i+1)))))
	}
	// No login corrects the record of this one.
	r.agent.ssh("box create untouched").ok()
	r.awaitWarm()
	r.descriptors = r.countDescriptors()
	return r
}

// pause returns false if ctx ends first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}
