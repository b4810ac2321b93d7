package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// slowRig has a model that takes a minute to repeat its task.
func slowRig(t *testing.T, configText string) *rig {
	r := startRig(t, configText)
	r.reply = func(ctx context.Context, w http.ResponseWriter, last string) {
		select {
		case <-time.After(time.Minute):
			say(w, last)
		case <-ctx.Done():
		}
	}
	return r
}

// queued starts a run that waits for its turn. The function returns its answer or why it did not start, and when.
func (r *rig) queued(ctx context.Context, request Request, wait time.Duration) func() string {
	began, outcome := time.Now(), make(chan string, 1)
	request.Wait = wait
	go func() {
		run, err := r.runner.Start(ctx, request)
		var last Event
		if err == nil {
			last, err = run.Follow(ctx, func(Event) error { return nil })
		}
		if failure, ok := errors.AsType[*Error](err); ok {
			last.Output = string(failure.Code)
		}
		outcome <- fmt.Sprint(last.Output, " after ", time.Since(began).Round(time.Second))
	}()
	synctest.Wait()
	return func() string { return <-outcome }
}

func wantOutcome(t *testing.T, outcome func() string, want string) {
	t.Helper()
	if got := outcome(); got != want {
		t.Errorf("the outcome is %q; want %q", got, want)
	}
}

func TestRunsOfAConversationTakeTurnsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := slowRig(t, "")
		first := r.start(task("a", "first"))
		var progress strings.Builder
		told := task("a", "second")
		told.Progress = &progress
		second := r.queued(t.Context(), told, time.Hour)
		leaving, leave := context.WithTimeout(t.Context(), 10*time.Second)
		defer leave()
		left := r.queued(leaving, task("a", "left"), time.Hour)
		impatient := r.queued(t.Context(), task("a", "impatient"), 30*time.Second)
		hasty := r.queued(t.Context(), task("a", "hasty"), 0)
		third := r.queued(t.Context(), task("a", "third"), time.Hour)
		elsewhere := r.queued(t.Context(), task("b", "elsewhere"), 0)

		wantOutcome(t, hasty, "busy after 2s")
		wantOutcome(t, left, "cancelled after 10s")
		wantOutcome(t, impatient, "busy after 30s")
		wantOutcome(t, elsewhere, "elsewhere after 1m0s")
		wantOutcome(t, second, "second after 2m0s")
		wantOutcome(t, third, "third after 3m0s")
		if !strings.HasPrefix(progress.String(), "devgate: waiting for run "+first.ID()) {
			t.Errorf("the progress is %q", &progress)
		}
	})
}

func TestLineOfAConversationIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := slowRig(t, "")
		r.start(task("a", "first"))
		var waiting []func() string
		for range maxQueued {
			waiting = append(waiting, r.queued(t.Context(), task("a", "next"), time.Hour))
		}
		wantOutcome(t, r.queued(t.Context(), task("a", "one too many"), time.Hour), "busy after 0s")
		r.runner.Close()
		for _, outcome := range waiting {
			wantOutcome(t, outcome, "cancelled after 0s")
		}
	})
}

func TestWaitAlsoQueuesForTheLimitOfRunsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := slowRig(t, "limits: {runs: 1}")
		r.start(task("a", "first"))
		wantOutcome(t, r.queued(t.Context(), task("b", "hasty"), 0), "quota after 0s")
		impatient := r.queued(t.Context(), task("b", "impatient"), 30*time.Second)
		patient := r.queued(t.Context(), task("c", "patient"), time.Hour)
		wantOutcome(t, impatient, "quota after 30s")
		wantOutcome(t, patient, "patient after 2m0s")
	})
}

func TestTimeoutEndsARunAndFreesItsConversation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := slowRig(t, "")
		limited := task("a", "first")
		limited.Timeout = 20 * time.Second
		first := r.start(limited)
		wantOutcome(t, r.queued(t.Context(), task("a", "second"), time.Hour), "second after 1m20s")
		if last := r.end(first); last.Status != Limit || last.Error.Code != CodeTimeout {
			t.Errorf("the last event is %+v", last)
		}
	})
}

func TestRunOutlastsAnEndpointThatIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := startRig(t, ""), time.Now()
		r.reply = func(_ context.Context, w http.ResponseWriter, _ string) {
			if time.Since(began) >= 80*time.Second {
				say(w, "at last")
				return
			}
			w.Header().Set("Retry-After", "40")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		events := r.events(r.start(task("a", "ask")))
		last := events[len(events)-1]
		retries := slices.DeleteFunc(events, func(event Event) bool { return !strings.Contains(event.Text, "trying again in 40s") })
		if len(retries) != 2 || last.Output != "at last" || time.Since(began) != 80*time.Second {
			t.Errorf("after %v and the retries %+v, the last event is %+v", time.Since(began), retries, last)
		}
	})
}
