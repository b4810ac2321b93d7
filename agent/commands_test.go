package agent

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"devgate/devbox"
	"devgate/internal/link/wire"
	"devgate/internal/store"
)

// tapGuest returns the operations on jobs and folders that guests have been asked for since its last call. Unless
// current, the guests drop the fields of a start that the last release did not have.
func (r *rig) tapGuest(current bool) func() string {
	var (
		mu    sync.Mutex
		trips []string
	)
	r.Backend.Adapt(func(_ string, handlers wire.Handlers) {
		for op, handle := range handlers {
			handlers[op] = func(ctx context.Context, x *wire.Exchange, body []byte) error {
				mu.Lock()
				trips = append(trips, op)
				mu.Unlock()
				if op == string(wire.OpStartJob) && !current {
					var old struct {
						ID      string
						Command wire.Command
					}
					if err := cbor.Unmarshal(body, &old); err != nil {
						return err
					}
					body, _ = cbor.Marshal(old)
				}
				return handle(ctx, x, body)
			}
		}
	})
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		defer func() { trips = nil }()
		return strings.Join(trips, " ")
	}
}

// tapStore returns how many of the writes to runs and jobs since its last call were synced.
func (r *rig) tapStore() func() int {
	db, err := sql.Open("sqlite", filepath.Join(r.Dir, store.FileName))
	must(r.t, err)
	r.t.Cleanup(func() { _ = db.Close() })
	const note = ` BEGIN INSERT INTO tapped SELECT synchronous FROM pragma_synchronous; END;`
	_, err = db.Exec(`CREATE TABLE tapped (level); CREATE TRIGGER step AFTER UPDATE ON runs` + note + `CREATE TRIGGER job AFTER INSERT ON jobs` + note)
	must(r.t, err)
	before := 0
	return func() (synced int) {
		const full = 2
		if err := db.QueryRow(`SELECT count(*) - ? FROM tapped WHERE level >= ?`, before, full).Scan(&synced); err != nil {
			r.t.Error(err)
		}
		before += synced
		return synced
	}
}

func TestCommandCostsOneTripAndOneSyncedCommit(t *testing.T) {
	for current, want := range map[bool]string{true: "start-job", false: "start-job forget-job read-job"} {
		t.Run(fmt.Sprint("current guest ", current), func(t *testing.T) {
			r := startRig(t, "")
			trips, synced := r.tapGuest(current), r.tapStore()
			count := map[string]any{"cmd": "echo ran >> count; wc -l < count"}
			results := r.script(count, count, count)
			scripted := r.reply
			r.reply = func(ctx context.Context, w http.ResponseWriter, last string) {
				// The first call also has the box note its files. One commit is that of the model's own message.
				if trips, synced := trips(), synced()-1; len(*results) > 0 && (trips != want || synced != 1) {
					t.Errorf("a command cost the trips %q and %d synced commits", trips, synced)
				}
				scripted(ctx, w, last)
			}
			run := r.start(task("a", "count"))
			if last := r.end(run); last.Status != Completed || len(*results) != 3 {
				t.Fatalf("after %q, the last event is %+v", *results, last)
			}
			for i, result := range *results {
				if !strings.HasSuffix(result, fmt.Sprintf("Output:\n%d\n", i+1)) {
					t.Errorf("result %d is %q", i, result)
				}
			}
			jobs, err := r.Store.ClosedJobs(t.Context(), run.ID(), 10)
			if err != nil || len(jobs) != 3 {
				t.Fatalf("the closed jobs are %v, %v", jobs, err)
			}
			for _, job := range jobs {
				if _, err := r.Open("ann", "a").ReadJob(t.Context(), devbox.JobRead{ID: job.ID}); !errors.Is(err, fs.ErrNotExist) {
					t.Errorf("the guest still has job %d: %v", job.Number, err)
				}
			}
		})
	}
}

func TestCommandRunsOnceWhenItsLinkDropsOrItsGatewayRestarts(t *testing.T) {
	for _, mishap := range []string{"link", "gateway"} {
		t.Run(mishap, func(t *testing.T) {
			r := startRig(t, "")
			r.Sh("ann", "a", "mkfifo started go")
			results := r.script(map[string]any{"cmd": "echo ran >> count; echo > started; cat go count", "yield_time_ms": 600_000})
			request := task("a", "count")
			request.Detached = true
			id := r.start(request).ID()
			if r.Sh("ann", "a", "cat started"); mishap == "link" {
				r.Backend.DropLinks()
			} else {
				r.restart()
			}
			must(t, os.WriteFile(filepath.Join(r.Open("ann", "a").Home(), "go"), nil, 0o600))
			info, err := r.runner.Find(t.Context(), request.Ref, id)
			must(t, err)
			last, err := r.runner.Attach(t.Context(), info, func(Event) error { return nil })
			if err != nil || len(*results) != 1 || !strings.HasSuffix((*results)[0], "Output:\nran\n") {
				t.Errorf("after %q, the last event is %+v, %v", *results, last, err)
			}
		})
	}
}

func TestCommandsResultIsFitForTheModel(t *testing.T) {
	r := startRig(t, "")
	cases := []struct{ cmd, workdir, want string }{
		{"true", "nowhere", "nowhere: no such file or directory; give another workdir"},
		{"true", "/dev/null", "/dev/null is not a folder; give another workdir"},
		{`printf '\033[1;31mred\033[0m\t\033]0;title\007é\r\n\033]0;no end\nnext'`, "", "Output:\nred\té\r\n\x1b]0;no end\nnext"},
	}
	var calls []map[string]any
	for _, c := range cases {
		calls = append(calls, map[string]any{"cmd": c.cmd, "workdir": c.workdir})
	}
	results := r.script(calls...)
	r.end(r.start(task("a", "try")))
	for i, c := range cases {
		if !strings.HasSuffix((*results)[i], c.want) {
			t.Errorf("%s gives %q; want %q", c.cmd, (*results)[i], c.want)
		}
	}
}

func TestModelIsToldOfOutputThatIsNotUTF8(t *testing.T) {
	r := startRig(t, "")
	results := r.script(map[string]any{"cmd": `printf '\317\360\350\n'`},
		map[string]any{"cmd": "printf '€€€€€€€€€€'", "max_output_tokens": 2})
	r.end(r.start(task("a", "try")))
	if !strings.Contains((*results)[0], "not UTF-8") || strings.Contains((*results)[1], "not UTF-8") {
		t.Errorf("the results are %q", *results)
	}
}
