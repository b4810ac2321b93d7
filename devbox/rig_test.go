package devbox_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"devgate/devbox"
	"devgate/internal/store"
	"devgate/internal/testing/boxtest"
)

const owner = "alice"

var errDown = errors.New("the engine is down")

type rig struct {
	*boxtest.Rig
	t *testing.T
}

// inBubble runs a test on a clock of its own.
func inBubble(t *testing.T, config string, test func(*testing.T, rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, rig{boxtest.Start(t, config), t}) })
}

// pass lets time pass, and the manager finish what is due by then.
func pass(length time.Duration) {
	time.Sleep(length)
	synctest.Wait()
}

func ref(thread string) devbox.Ref { return devbox.Ref{Owner: owner, Thread: thread} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, phrase string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got the error %v; want %v, with %q", err, kind, phrase)
	}
}

// visit opens a box and closes it, and returns what its user was told.
func (r rig) visit(thread string, options devbox.Options) (string, error) {
	var told strings.Builder
	options.Progress = &told
	box, err := r.Manager.Open(r.t.Context(), ref(thread), options)
	if err == nil {
		box.Close()
	}
	return told.String(), err
}

func (r rig) create(thread string, options devbox.Options) {
	r.t.Helper()
	_, err := r.visit(thread, options)
	must(r.t, err)
}

func (r rig) wantTold(phrase string) {
	r.t.Helper()
	const thread = "a"
	if told, err := r.visit(thread, devbox.Options{Existing: true}); err != nil || !strings.Contains(told, phrase) || phrase == "" && told != "" {
		r.t.Errorf("the user of %s is told %q, %v; want %q", thread, told, err, phrase)
	}
}

func (r rig) wantOutput(thread, script, want string) {
	r.t.Helper()
	if got := r.Sh(owner, thread, script); got != want {
		r.t.Errorf("in %s, `%s` prints %q, want %q", thread, script, got, want)
	}
}

func (r rig) record(thread string) store.Box {
	r.t.Helper()
	record, err := r.Store.Box(r.t.Context(), owner, thread)
	must(r.t, err)
	return record
}

// wantBoxes checks the boxes' states, as the manager and the backend have them.
func (r rig) wantBoxes(want string) {
	r.t.Helper()
	boxes, err := r.Manager.List(r.t.Context(), owner, devbox.Filter{})
	must(r.t, err)
	var states []string
	for _, box := range boxes {
		states = append(states, box.Thread+map[bool]string{true: ":running", false: ":stopped"}[box.Running])
		if runs := r.held().Containers[r.record(box.Thread).Container]; runs != box.Running {
			r.t.Errorf("that the container of %s runs is %v", box.Thread, runs)
		}
	}
	if got := strings.Join(states, " "); got != want {
		r.t.Fatalf("the boxes are %q, want %q", got, want)
	}
}

func (r rig) held() devbox.Inventory {
	r.t.Helper()
	held, err := r.Backend.List(r.t.Context())
	must(r.t, err)
	return held
}

// wantUnowned checks that the backend, the store and the link folders have just this many boxes that are nobody's,
// and returns their containers.
func (r rig) wantUnowned(count int) (containers []string) {
	r.t.Helper()
	boxes, err := r.Store.BoxesOn(r.t.Context(), "local")
	must(r.t, err)
	loose, err := r.Store.LooseResources(r.t.Context())
	must(r.t, err)
	links, _ := os.ReadDir(filepath.Join(r.Dir, "links")) // which the first box makes
	held := r.held()
	for id := range held.Containers {
		if !slices.ContainsFunc(boxes, func(box store.Box) bool { return box.Container == id }) {
			containers = append(containers, id)
		}
	}
	if all := len(boxes) + count; len(containers) != count || len(held.Workspaces) != all || len(links) != all || len(loose) != 2*count {
		r.t.Fatalf("want %d boxes and %d that are nobody's; there are %v, %d link folders and the loose %v", len(boxes), count, held, len(links), loose)
	}
	return containers
}

// failing makes one of the backend's methods fail.
func (r rig) failing(method string) {
	r.Backend.Fail(func(called string) error {
		if called == method {
			return errDown
		}
		return nil
	})
}

func (r rig) wantLogged(phrase string, times int) {
	r.t.Helper()
	if got := strings.Count(r.Logged.String(), phrase); got != times {
		r.t.Fatalf("the log has %q %d times, want %d", phrase, got, times)
	}
}
