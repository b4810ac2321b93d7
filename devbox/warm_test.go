package devbox_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"devgate/devbox"
	"devgate/internal/config"
)

// wantWarm gives the pool time to settle, and returns its containers, of which none may be among old.
func (r rig) wantWarm(count int, old ...string) []string {
	r.t.Helper()
	pass(3 * time.Second)
	ready := r.wantUnowned(count)
	if slices.ContainsFunc(ready, func(id string) bool { return slices.Contains(old, id) }) {
		r.t.Fatalf("the warm boxes are %q; want none of %q", ready, old)
	}
	if pools := r.Manager.Pools(); count > 0 && !slices.Equal(pools, []devbox.Pool{{Template: "default", Size: count, Ready: count}}) {
		r.t.Fatalf("the pools are %v, want %d ready", pools, count)
	}
	return ready
}

func (r rig) wantContainer(thread string, among bool, containers []string) {
	r.t.Helper()
	if has := r.record(thread).Container; slices.Contains(containers, has) != among {
		r.t.Errorf("%s has the container %s; that it is among %q should be %v", thread, has, containers, among)
	}
}

func TestAWarmBoxIsLaidOutAndSetUpAtTheClaim(t *testing.T) {
	const settings = `templates: {default: {warm: 1, env: {A: template}, workspace: {note: {content: "laid out\n"}}, setup: ['echo setup $A >>note']}}`
	inBubble(t, settings, func(t *testing.T, r rig) {
		ready := r.wantWarm(1)
		r.wantBoxes("")
		r.create("own", devbox.Options{Manifest: &config.Manifest{Env: map[string]string{"A": "manifest"}}})
		r.wantOutput("own", "cat note; echo $A", "laid out\nsetup manifest\nmanifest\n")
		r.wantContainer("own", true, ready)

		// A box in which someone's setup has run never goes back.
		ready = r.wantWarm(1, ready...)
		_, err := r.visit("failed", devbox.Options{Manifest: &config.Manifest{Setup: []string{"false"}}})
		wantError(t, err, devbox.ErrSetup, "failed with status 1")
		r.wantWarm(1, ready...)
	})
}

func TestRequestsThatCannotHaveAWarmBoxLeaveIt(t *testing.T) {
	inBubble(t, "{templates: {default: {warm: 1}}, owners: {alice: {limits: {boxes: 1}}}}", func(t *testing.T, r rig) {
		ready := r.wantWarm(1)
		r.create("path", devbox.Options{Manifest: &config.Manifest{Env: map[string]string{"PATH": "/bin"}}})
		r.wantContainer("path", false, ready)
		_, err := r.visit("second", devbox.Options{})
		wantError(t, err, devbox.ErrQuota, "your limit of boxes")
		if now := r.wantWarm(1); !slices.Equal(now, ready) {
			t.Errorf("the warm box is %q, and was %q", now, ready)
		}
	})
}

func TestThePoolFollowsReloads(t *testing.T) {
	inBubble(t, "templates: {default: {warm: 2, user: before}}", func(t *testing.T, r rig) {
		old := r.wantWarm(2)
		r.Reload("templates: {default: {warm: 2, user: after}}")
		r.create("first", devbox.Options{}) // before the pool has followed
		r.wantContainer("first", false, old)
		ready := r.wantWarm(2, old...)

		r.Reload("templates: {default: {warm: 1, user: after, env: {A: new}}}")
		kept := r.wantWarm(1)
		r.wantOutput("last", "echo $A", "new\n")
		r.wantContainer("last", true, kept)
		r.wantContainer("last", true, ready)
		r.Reload("templates: {default: {warm: 0}}")
		if r.wantWarm(0); len(r.Manager.Pools()) > 0 {
			t.Errorf("the pools are %v", r.Manager.Pools())
		}
	})
}

func TestACrowdGetsEachWarmBoxOnce(t *testing.T) {
	inBubble(t, "templates: {default: {warm: 2}}", func(t *testing.T, r rig) {
		ready := r.wantWarm(2)
		var crowd sync.WaitGroup
		for i := range 10 {
			thread := fmt.Sprint("t", i%5)
			crowd.Go(func() { r.wantOutput(thread, "touch "+thread+"; ls", thread+"\n") })
		}
		crowd.Wait()
		r.wantWarm(2, ready...)
		for _, id := range ready {
			if !r.held().Containers[id] {
				t.Errorf("nobody got the warm box %s", id)
			}
		}
	})
}

func TestThePoolReplacesBoxesThatAreOutdatedDeadOrOld(t *testing.T) {
	inBubble(t, "templates: {default: {warm: 1}}", func(t *testing.T, r rig) {
		ready := r.wantWarm(1)
		r.Backend.Retag()
		r.create("retagged", devbox.Options{})
		r.wantContainer("retagged", false, ready)
		ready = r.wantWarm(1, ready...)

		r.Backend.Retag() // with no login to find that out
		pass(15 * time.Second)
		ready = r.wantWarm(1, ready...)

		must(t, r.Backend.Stop(t.Context(), ready[0]))
		ready = r.wantWarm(1, ready...)
		r.wantLogged("a warm box stopped unexpectedly", 1)

		pass(59 * time.Minute)
		if now := r.wantWarm(1); !slices.Equal(now, ready) {
			t.Error("a warm box was replaced before its time")
		}
		pass(2 * time.Minute)
		r.wantWarm(1, ready...)
	})
}

func TestAPoolThatCannotFillBacksOffAndRecovers(t *testing.T) {
	inBubble(t, "", func(t *testing.T, r rig) {
		r.failing("Start")
		pass(time.Second / 2)
		r.Reload("templates: {default: {warm: 1}}")
		pass(time.Second)
		for i, seconds := range []int{1, 2, 4, 8, 16, 32, 64, 128, 256, 300} {
			wait := time.Duration(seconds) * time.Second
			r.wantLogged(`"cannot start a warm box" template=default`, i+1)
			r.wantLogged(fmt.Sprint("retry=", wait, "\n"), 1)
			r.wantUnowned(0)
			pass(wait)
		}
		// A box that starts cold shows that the fault has passed.
		r.Backend.Fail(nil)
		r.create("cold", devbox.Options{})
		r.wantWarm(1)
		must(t, r.Manager.Close())
		r.wantUnowned(0)
	})
}
