package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"devgate/agent/model"
	"devgate/internal/testing/modeltest"
)

// A soakWorker is one user at work in one thread. Each of its commands adds an id of its own to the file "ledger".
type soakWorker struct {
	rig        *soakRig
	thread     string
	agent, box *client
	tasks      []soakTask
	random     *rand.Rand
	// began is the rig's outages when the current task began.
	began int64
	// stuck means that the gateway has asked for a rebuild, as it may after a crash of the engine.
	stuck    bool
	rebuilds int

	// What the gateway has acknowledged: ids in the ledger, files with their hashes, and detached runs with their ids.
	entries     []string
	files, runs map[string]string
	done, cut   map[string]int
}

// A soakTask reports whether all of it was acknowledged.
type soakTask struct {
	name string
	do   func(w *soakWorker, id string) bool
}

var (
	soakLogins = []soakTask{
		{"login", (*soakWorker).login}, {"exec", (*soakWorker).exec}, {"transfer", (*soakWorker).transfer},
	}
	soakRuns = []soakTask{
		{"run", (*soakWorker).run}, {"detached run", (*soakWorker).detach}, {"login", (*soakWorker).login},
	}
	soakChanges = []soakTask{
		{"login", (*soakWorker).login}, {"transfer", (*soakWorker).transfer},
		{"box change", func(w *soakWorker, _ string) bool { return w.acked(w.agent.ssh("box stop")) }},
		{"box change", func(w *soakWorker, _ string) bool { return w.acked(w.agent.ssh("box rebuild")) }},
		{"box change", (*soakWorker).forkAndRemove},
	}
)

func newSoakWorker(r *soakRig, thread string, tasks []soakTask, random *rand.Rand) *soakWorker {
	w := &soakWorker{
		rig: r, thread: thread, agent: r.as(alice, "agent+"+thread), box: r.as(alice, thread), tasks: tasks, random: random,
		files: map[string]string{}, runs: map[string]string{}, done: map[string]int{}, cut: map[string]int{},
	}
	w.box.ssh("mkdir files; touch ledger").ok()
	return w
}

func (w *soakWorker) work(ctx context.Context) {
	for n := 0; pause(ctx, between(w.random, 100*time.Millisecond, time.Second)); n++ {
		task := w.tasks[w.random.IntN(len(w.tasks))]
		w.began = w.rig.outages.Load()
		w.mend()
		if task.do(w, fmt.Sprintf("%s-%d", w.thread, n)) {
			w.done[task.name]++
		} else {
			w.cut[task.name]++
		}
	}
}

func (w *soakWorker) mend() {
	if w.stuck && w.acked(w.agent.ssh("box rebuild")) {
		w.stuck = false
		w.rebuilds++
	}
}

func (w *soakWorker) disturbed() bool { return w.began%2 == 1 || w.rig.outages.Load() != w.began }

// acked reports whether a command succeeded. Only a kill excuses one that did not.
func (w *soakWorker) acked(r result) bool {
	if strings.Contains(r.stderr, "a crash of the engine has left this box's container unable to start; `box rebuild`") {
		w.stuck = true
	} else if r.status != 0 && !w.disturbed() {
		w.rig.t.Errorf("%s: failed at %s, while all was up: %v", w.rig.name, time.Now().Format(time.TimeOnly), r)
	}
	return r.status == 0
}

// entry is a command that leaves its mark first, so that a kill in its course would show a second start.
func entry(id, seconds string) string {
	return fmt.Sprintf("echo %s >>ledger && sleep %s && echo entered %[1]s", id, seconds)
}

// enter notes the id if the command's output says that it ran.
func (w *soakWorker) enter(id string, r result) bool {
	if !w.acked(r) {
		return false
	}
	if !strings.Contains(r.stdout, "entered "+id) {
		// A run succeeds when its model is told that the box restarted under its command.
		if !w.disturbed() || !strings.HasPrefix(r.stdout, soakAnswer) {
			w.rig.t.Errorf("%s: succeeded without its output: %v", w.rig.name, r)
		}
		return false
	}
	w.entries = append(w.entries, id)
	return true
}

func (w *soakWorker) login(id string) bool { return w.enter(id, w.box.ssh(entry(id, "0.1"))) }

func (w *soakWorker) exec(id string) bool { return w.enter(id, w.agent.ssh("exec "+entry(id, "0.1"))) }

func (w *soakWorker) transfer(id string) bool {
	content := make([]byte, w.random.IntN(1<<20))
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(id))).Read(content)
	up, down := filepath.Join(w.box.dir, "up"), filepath.Join(w.box.dir, "down")
	if err := os.WriteFile(up, content, 0o600); err != nil {
		w.rig.t.Error(err)
	}
	if !w.acked(w.box.sftp("put up files/" + id)) {
		return false
	}
	w.files[id] = fmt.Sprintf("%x", sha256.Sum256(content))
	if !w.acked(w.box.run("", "scp", host+":files/"+id, "down")) {
		return false
	}
	if back, err := os.ReadFile(down); err != nil || string(back) != string(content) {
		w.rig.t.Errorf("%s: the file %s came back changed (%v)", w.rig.name, id, err)
	}
	return true
}

func (w *soakWorker) run(id string) bool {
	// The run before this one may be ending still, if its client was cut off.
	return w.enter(id, w.agent.ssh("run --new --wait 1m "+id))
}

func (w *soakWorker) detach(id string) bool {
	r := w.agent.ssh("run --detach --conversation " + id + " " + id)
	if w.acked(r) {
		w.runs[id] = strings.TrimSpace(r.stdout)
	}
	return r.status == 0
}

func (w *soakWorker) forkAndRemove(string) bool {
	// The first removal is of what a kill left last time.
	return w.acked(w.agent.ssh("box rm --force copy")) && w.acked(w.agent.ssh("box fork "+w.thread+" copy")) &&
		w.acked(w.agent.ssh("box rm --force copy"))
}

const soakAnswer = "the command gave: "

// soakModel has one command run for each task, whose text is its id. It never asks for it twice in a conversation.
func soakModel(r modeltest.Request) modeltest.Reply {
	if results := r.Texts(model.RoleTool); len(results) > 0 {
		return modeltest.Text(soakAnswer + results[0])
	}
	words := strings.Fields(r.Last().Text)
	return execCall(entry(words[len(words)-1], "1"))
}
