package devbox_test

import (
	"strings"
	"testing"
	"time"

	"devgate/devbox"
	"devgate/internal/sink"
	"devgate/internal/testing/boxtest"
	"devgate/internal/testing/testrig"
)

func TestFilesThatARemovalLeftAreDeletedWhenTheEngineIsBack(t *testing.T) {
	inBubble(t, "", func(t *testing.T, r rig) {
		r.create("a", devbox.Options{})
		r.failing("RemoveContainer")
		wantError(t, r.Manager.Remove(t.Context(), ref("a"), false, nil), errDown, "its files remain")
		pass(time.Minute)
		r.wantUnowned(1)
		r.Backend.Fail(nil)
		pass(15 * time.Second)
		r.wantUnowned(0)
	})
}

func TestALostLinkIsMendedAndAnAccidentIsToldOnce(t *testing.T) {
	inBubble(t, "", func(t *testing.T, r rig) {
		box := r.Open(owner, "a")
		r.Backend.DropLinks()
		pass(2 * time.Second)
		if r.Manager.Measure(t.Context(), box.Info()) == nil {
			t.Error("the box has no new link")
		}
		// What the engine could not tell at the time is asked again.
		r.failing("Inspect")
		must(t, r.Backend.Stop(t.Context(), r.record("a").Container))
		pass(20 * time.Second)
		r.Backend.Fail(nil)
		pass(15 * time.Second)
		r.wantBoxes("a:stopped")
		r.wantTold("stopped unexpectedly")
		r.wantTold("")
	})
}

// The setup's command lingers, so this needs the real clock.
func TestForcedRemovalEndsASetupThatHangs(t *testing.T) {
	t.Parallel()
	r := rig{boxtest.Start(t, "templates: {default: {setup: ['sleep 600']}}"), t}
	told, opened := sink.Head(1<<10), make(chan error)
	go func() {
		_, err := r.Manager.Open(t.Context(), ref("a"), devbox.Options{Progress: told})
		opened <- err
	}()
	testrig.Eventually(t, "the setup to be announced", func() bool { return strings.Contains(told.String(), "setup `sleep 600`") })
	removed := r.Manager.Remove(t.Context(), ref("a"), true, nil)
	wantError(t, <-opened, devbox.ErrRemoved, "removed")
	wantError(t, removed, devbox.ErrNotFound, "has no box") // it never came to be
	r.wantUnowned(0)
}
