package backendtest

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"

	"devgate/devbox"
	"devgate/internal/link/wire"
	"devgate/internal/testing/testrig"
)

func testProcessStreams(t *testing.T, box *devbox.Box) {
	sh(t, box, "mkdir streams")
	command := devbox.Script(`cat; echo "$PWD $GREETING" >&2; exit 7`)
	command.Dir, command.Env = "streams", []string{"GREETING=a 'b' $c"}
	process, input := start(t, box, command), randomBytes(2<<20)
	go func() {
		_, _ = process.Write(input)
		_ = process.CloseWrite()
	}()
	stdout, stderr, exit := wait(t, process)
	equal(t, "stdout is the input", stdout == string(input), true)
	equal(t, "stderr", stderr, box.Home()+"/streams a 'b' $c\n")
	equal(t, "exit", exit, devbox.Exit{Code: 7})

	command.Dir = "no-such-folder"
	_, err := box.Start(patient(t), command)
	is(t, "starting in a folder that does not exist", err, fs.ErrNotExist)
}

// Bulk moves to connections of its own on some backends, and must end as it does on the others.
func testBulkEnds(t *testing.T, box *devbox.Box) {
	process, input := start(t, box, devbox.Script("dd bs=4096 count=2000 iflag=fullblock 2>/dev/null; echo enough >&2")), randomBytes(16<<20)
	go func() { _, _ = process.Write(input[:2<<20]); _, _ = process.Write(input[2<<20:]) }()
	stdout, stderr, exit := wait(t, process)
	equal(t, "stdout is the start of the input", stdout == string(input[:4096*2000]), true)
	equal(t, "stderr", stderr, "enough\n")
	equal(t, "exit", exit, devbox.Exit{})

	process = start(t, box, devbox.Script("cat /dev/zero; echo $? >bulk.part; mv bulk.part bulk"))
	_, err := process.Wait(devbox.Output{Stdout: &failsAfter{8 << 20}})
	is(t, "the wait of a writer that failed", err, io.ErrShortWrite)
	must(t, process.Close())
	awaitFile(t, box, "bulk")
	equal(t, "the status of a writer that was hung up on", sh(t, box, "printf %s $(cat bulk)"), "141")
}

type failsAfter struct{ left int }

func (f *failsAfter) Write(p []byte) (int, error) {
	if f.left -= len(p); f.left < 0 {
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func testProcessSignals(t *testing.T, box *devbox.Box) {
	process := start(t, box, devbox.Script("touch signal-me; exec sleep 600"))
	awaitFile(t, box, "signal-me")
	must(t, process.Signal(patient(t), "TERM"))
	_, _, exit := wait(t, process)
	equal(t, "exit", exit, devbox.Exit{Code: 143, Signal: "TERM"})
}

func awaitFile(t *testing.T, box *devbox.Box, path string) {
	t.Helper()
	testrig.Eventually(t, path+" to exist", func() bool {
		_, err := box.Stat(t.Context(), path)
		return err == nil
	})
}

func testProcessTerminal(t *testing.T, box *devbox.Box) {
	command := devbox.Script("stty -echo; stty size; touch resize-me; read line; stty size; echo $TERM $line >&2")
	command.PTY = &devbox.PTY{Term: "vt100", Window: devbox.Window{Columns: 80, Rows: 24}}
	process := start(t, box, command)
	awaitFile(t, box, "resize-me")
	must(t, process.Resize(patient(t), devbox.Window{Columns: 132, Rows: 50}))
	_, err := io.WriteString(process, "typed\r")
	must(t, err)
	stdout, _, _ := wait(t, process)
	equal(t, "the terminal's output", stdout, "24 80\r\n50 132\r\nvt100 typed\r\n")
}

// family returns a script that starts three processes, each of which notes its id in the folder. Two of them lose
// their parent, their session and their environment.
func family(dir string) string {
	return fmt.Sprintf(`mkdir %s; cd %[1]s; stay='echo $$ > $0.new; mv $0.new $0; exec sleep 600'
		sh -c "$stay" 1 &
		(setsid sh -c "$stay" 2 &)
		(setsid env -i /bin/sh -c "$stay" 3 >/dev/null 2>&1 &)
		`, dir)
}

func awaitFamily(t *testing.T, box *devbox.Box, dir string) {
	t.Helper()
	for _, member := range []string{"/1", "/2", "/3"} {
		awaitFile(t, box, dir+member)
	}
	equal(t, "processes of "+dir+" at their start", survivors(t, box, dir), 3)
}

func survivors(t *testing.T, box *devbox.Box, dir string) int {
	t.Helper()
	return strings.Count(sh(t, box, "cd "+dir+"; for id in $(cat 1 2 3); do grep -s '^State:.[^ZX]' /proc/$id/status; done; true"), "\n")
}

func testKill(t *testing.T, box *devbox.Box) {
	ctx := patient(t)
	process := start(t, box, devbox.Script(family("tied")+"wait"))
	must(t, box.StartJob(ctx, "running", devbox.Script(family("running")+"wait")))
	must(t, box.StartJob(ctx, "ended", devbox.Script(family("ended"))))
	for _, dir := range []string{"tied", "running", "ended"} {
		awaitFamily(t, box, dir)
	}
	finishJob(t, box, "ended")

	must(t, box.KillJob(ctx, "running"))
	equal(t, "survivors of a running job", survivors(t, box, "running"), 0)
	equal(t, "its signal", finishJob(t, box, "running").Exit.Signal, "KILL")
	equal(t, "survivors of the other commands", survivors(t, box, "ended")+survivors(t, box, "tied"), 6)
	must(t, box.KillJob(ctx, "ended"))
	equal(t, "survivors of a job that had ended", survivors(t, box, "ended"), 0)
	must(t, process.Kill(ctx))
	equal(t, "survivors of a process", survivors(t, box, "tied"), 0)
}

func testOOMScore(t *testing.T, box *devbox.Box) {
	// Input comes only after Start has returned, and the score is set by then.
	equal(t, "oom_score_adj", sh(t, box, "read line; cat /proc/self/oom_score_adj"), "1000\n")
	if guest := sh(t, box, "cat /proc/$PPID/oom_score_adj"); guest == "1000\n" {
		t.Error("the guest is as likely to be killed as its children")
	}
}

func testTokenIsHidden(t *testing.T, box *devbox.Box) {
	if env := sh(t, box, "env"); strings.Contains(env, wire.TokenVariable) || !strings.Contains(env, "HOME="+box.Home()+"\n") {
		t.Errorf("want HOME and no token in:\n%s", env)
	}
}

func finishJob(t *testing.T, box *devbox.Box, id string) devbox.JobOutput {
	t.Helper()
	out, err := box.ReadJob(t.Context(), devbox.JobRead{ID: id, Wait: testrig.Patience})
	must(t, err)
	if out.Exit == nil {
		t.Fatalf("the job %s does not end; it wrote %q", id, out.Head)
	}
	return out
}

func testJobStartsOnce(t *testing.T, box *devbox.Box) {
	ctx, command := patient(t), devbox.Script("echo started >> starts; echo out; echo err >&2; exit 3")
	for range 3 {
		must(t, box.StartJob(ctx, "once", command))
		out := finishJob(t, box, "once")
		equal(t, "output", string(out.Head), "out\nerr\n")
		equal(t, "status", out.Exit.Code, 3)
	}
	rest, err := box.ReadJob(ctx, devbox.JobRead{ID: "once", From: 4})
	must(t, err)
	equal(t, "output from byte 4", string(rest.Head), "err\n")

	must(t, box.ForgetJob(ctx, "once"))
	must(t, box.ForgetJob(ctx, "never-started"))
	must(t, box.StartJob(ctx, "once", command))
	_, err = box.ReadJob(ctx, devbox.JobRead{ID: "once"})
	is(t, "reading a forgotten job", err, fs.ErrNotExist)
	equal(t, "starts", sh(t, box, "cat starts"), "started\n")
	if box.StartJob(ctx, "../up", command) == nil {
		t.Error("a path was taken as a job's id")
	}
}

func testLongJobOutput(t *testing.T, box *devbox.Box) {
	// One output that the guest holds in memory, and one that it does not.
	for _, size := range []int{5000, 3 << 20} {
		ctx, id, whole := patient(t), fmt.Sprint("long-", size), randomBytes(size)
		must(t, box.WriteFile(ctx, id, whole))
		must(t, box.StartJob(ctx, id, devbox.Script("cat "+id)))
		out, err := box.ReadJob(ctx, devbox.JobRead{ID: id, Wait: testrig.Patience, Max: 100})
		must(t, err)
		equal(t, "head", string(out.Head), string(whole[:50]))
		equal(t, "tail", string(out.Tail), string(whole[size-50:]))
		equal(t, "omitted", out.Omitted, int64(size-100))
		equal(t, "next", out.Next, int64(size))
		equal(t, "the file holds all of it", readFile(t, box, out.File) == string(whole), true)
		sh(t, box, "rm "+out.File)
	}
}

func testJobInput(t *testing.T, box *devbox.Box) {
	ctx, command := patient(t), devbox.Script(`read line; echo "<$line>"`)
	command.PTY = &devbox.PTY{Term: "dumb", Window: devbox.Window{Columns: 80, Rows: 24}}
	must(t, box.StartJob(ctx, "typed", command))
	must(t, box.WriteJob(ctx, "typed", []byte("hello\n")))
	equal(t, "output", string(finishJob(t, box, "typed").Head), "hello\r\n<hello>\r\n")
}

func testBoxOutlivesManager(t *testing.T, r *rig) {
	ctx, box := patient(t), r.open(t)
	command := devbox.Script("mkfifo go; echo before; echo started >> starts; read line < go; echo after; exit 4")
	must(t, box.StartJob(ctx, "running", command))
	must(t, box.StartJob(ctx, "ended", devbox.Script("echo done; exit 5")))
	awaitFile(t, box, "starts")
	finishJob(t, box, "ended")
	id := box.Info().ID

	r.restart(t)
	box = r.open(t)
	equal(t, "the box's id", box.Info().ID, id)
	must(t, box.StartJob(ctx, "running", command))
	equal(t, "starts", sh(t, box, "echo > go; cat starts"), "started\n")
	for id, want := range map[string]string{"running": "before\nafter\n4", "ended": "done\n5"} {
		out := finishJob(t, box, id)
		equal(t, "output and status of "+id, fmt.Sprint(string(out.Head), out.Exit.Code), want)
	}
}

func testStop(t *testing.T, r *rig) {
	ctx, box := patient(t), r.open(t)
	// A process id means nothing after a restart, but a lock is free only once all who share it have ended.
	must(t, box.StartJob(ctx, "job", devbox.Script("exec 9> lock; flock 9; "+family("family")+"cd; trap 'echo saved > work' TERM HUP; touch ready; wait")))
	awaitFamily(t, box, "family")
	awaitFile(t, box, "ready")
	const tryLock = "if flock -n lock true; then echo free; else echo held; fi"
	equal(t, "the lock before Stop", sh(t, box, tryLock), "held\n")
	tied := start(t, box, devbox.Script("trap '' TERM HUP; touch tied; exec sleep 600"))
	awaitFile(t, box, "tied")

	must(t, r.manager.Stop(ctx, mainBox, io.Discard))
	if exit, err := tied.Wait(devbox.Output{}); err == nil && exit.Signal != "KILL" {
		t.Errorf("a process that ignores SIGTERM ended with %+v", exit)
	}
	info, err := r.manager.Get(ctx, mainBox)
	must(t, err)
	equal(t, "running after Stop", info.Running, false)

	_, err = box.Start(ctx, devbox.Script("true"))
	is(t, "starting a process through a use from before Stop", err, devbox.ErrStopped)
	box = r.open(t)
	equal(t, "the lock, and the work saved at SIGTERM", sh(t, box, tryLock+"; cat work"), "free\nsaved\n")
	_, err = box.ReadJob(ctx, devbox.JobRead{ID: "job"})
	is(t, "reading a job from before Stop", err, fs.ErrNotExist)
}

func testGuestOutlastsSignals(t *testing.T, r *rig) {
	if r.backend.Isolation(r.Template).None {
		t.Skip("without isolation, these signals would go to the machine's own processes")
	}
	ctx, box := patient(t), r.open(t)
	if first := sh(t, box, "cat /proc/1/cmdline"); !strings.Contains(first, wire.GuestName+"\x00serve") {
		t.Fatalf("the box's process 1 is %q, not the guest", first)
	}
	must(t, box.StartJob(ctx, "bystander", devbox.Script("echo alive; touch ready; exec sleep 600")))
	awaitFile(t, box, "ready")
	signals := "HUP INT QUIT ABRT USR1 USR2 PIPE ALRM TSTP"
	if !r.Mortal {
		signals += " STOP KILL"
	}
	sh(t, box, "kill 1; for signal in "+signals+"; do kill -$signal 1; done")
	// The far end of an exec stream is one of the box's processes, so the link may go with them.
	if err := box.StartJob(ctx, "killer", devbox.Script("kill -9 -1")); err != nil {
		is(t, "kill -9 -1", err, devbox.ErrLinkLost)
	}
	var out devbox.JobOutput
	testrig.Eventually(t, "the job to end", func() bool {
		var err error
		// A guest that had started anew would not know the job.
		if out, err = box.ReadJob(ctx, devbox.JobRead{ID: "bystander"}); err != nil {
			is(t, "reading the job", err, devbox.ErrLinkLost)
		}
		return out.Exit != nil || t.Failed()
	})
	if t.Failed() {
		return
	}
	equal(t, "the job's output and signal", string(out.Head)+out.Exit.Signal, "alive\nKILL")
}
