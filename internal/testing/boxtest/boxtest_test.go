package boxtest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"devgate/devbox"
	"devgate/internal/testing/boxtest"
)

func TestCommandsAndBuiltinsTakeNoTimeInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := boxtest.Start(t, "templates: {default: {workspace: {note: {content: laid out}}}}"), time.Now()
		if got := r.Sh("alice", "a", "sleep 0.1; cat note"); got != "laid out" || time.Since(began) != 0 {
			t.Errorf("got %q after %v", got, time.Since(began))
		}
	})
}

func TestAStopEndsLingeringCommandsSoThatTheClockGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := boxtest.Start(t, "")
		box := r.Open("alice", "a")
		if err := box.StartJob(t.Context(), "job", devbox.Script("(setsid sleep 600 &); exec env -i sleep 600")); err != nil {
			t.Fatal(err)
		}
		if err := r.Manager.Stop(t.Context(), box.Info().Ref, nil); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if got := r.Sh("alice", "a", "echo woken"); got != "woken\n" {
			t.Errorf("got %q", got)
		}
	})
}
