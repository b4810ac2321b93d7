package e2e

import (
	"testing"
	"time"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

func TestRunRmLeavesASnapshotAndNoBox(t *testing.T) {
	forEachAgentRig(t, func(t *testing.T, a *agentRig) {
		type saved struct {
			Name    string
			Created time.Time `json:"created_at"`
			Expires time.Time `json:"expires_at"`
		}
		snapshots := func() []saved { return decodeJSON[[]saved](t, a.agent.ssh("snapshot ls --json").ok()) }
		a.box.ssh("touch mine").ok()

		a.model.Script(execCall("ls >seen; echo made >result"), modeltest.Text("done"))
		first, _ := runEvents(t, a.agent.ssh("run --rm --json work").ok())
		wantBoxes(a.agent, "default:running")
		if all := snapshots(); len(all) != 1 || all[0].Name != first.Run || all[0].Expires.Sub(all[0].Created) != 48*time.Hour {
			t.Fatalf("run %s left the snapshots %+v", first.Run, all)
		}
		a.agent.ssh("box create --snapshot " + first.Run + " copy").ok()
		a.as(alice, "copy").ssh("cat seen result").prints("seen\nmade\n")
		a.agent.ssh("box rm copy").ok()

		a.agent.ssh("run --rm --cwd nowhere work").fails(1, "nowhere")
		wantBoxes(a.agent, "default:running")

		called := make(chan struct{})
		a.model.Script(modeltest.Func(func(modeltest.Request) modeltest.Reply {
			close(called)
			return execCall("sleep 600")
		}))
		live := a.startRun("run --rm work")
		select {
		case <-called:
		case <-time.After(testrig.Patience):
			t.Fatal("the model was never asked")
		}
		live.disconnect()
		awaitBoxes(a.agent, "default:running")
		if all := snapshots(); len(all) != 2 {
			t.Errorf("after a run whose client went away, the snapshots are %+v", all)
		}

		a.model.Script(modeltest.Text("done"))
		a.agent.ssh("run --thread brief --ttl 3d work").ok()
		wantPhrases(t, a.agent.ssh("box show brief").ok(), "3d after its last use")
	}, "limits: {snapshot_ttl: 2d}")
}
