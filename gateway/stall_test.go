package gateway

import (
	"errors"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"devgate/internal/testing/testrig"
)

// deafConn stops reading on request, as the socket of a frozen or unplugged client does.
type deafConn struct {
	net.Conn
	deaf atomic.Bool
}

func (c *deafConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for c.deaf.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	return n, err
}

func (r *rig) dialDeafly() (*ssh.Client, *deafConn) {
	conn := &deafConn{}
	client, err := r.connect(func(raw net.Conn) net.Conn { conn.Conn = raw; return conn })
	must(r.t, err)
	r.t.Cleanup(func() {
		conn.deaf.Store(false)
		client.Close()
	})
	return client, conn
}

func startUnread(t *testing.T, client *ssh.Client, script string) *ssh.Session {
	session, err := client.NewSession()
	must(t, err)
	_, err = session.StdoutPipe()
	must(t, err)
	must(t, session.Start(script))
	return session
}

// written returns a probe for how much the process in pidFile has written.
func written(t *testing.T, client *ssh.Client, pidFile string) func() int64 {
	return func() int64 {
		n, _ := strconv.ParseInt(output(t, client, "sed -n 's/^wchar: //p' /proc/$(cat "+pidFile+" 2>/dev/null)/io 2>/dev/null; true"), 10, 64)
		return n
	}
}

// expectStall waits until progress stands still, and fails if more got through than the windows on the way hold.
func expectStall(t *testing.T, what string, progress func() int64) {
	t.Helper()
	const bound = 16 << 20
	var last int64
	still := 0
	testrig.Eventually(t, what+" to stall", func() bool {
		now := progress()
		if now > bound {
			t.Fatalf("%s is buffered without bound: %d bytes so far", what, now)
		}
		if still++; now != last || now == 0 {
			still, last = 0, now
		}
		return still == 12
	})
}

func TestAStalledChannelHoldsLittleAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t, time.Minute)
	client := r.dial()
	// The probe is itself another channel of the same connection and the same box.
	startUnread(t, client, "echo $$ >channel; exec cat /dev/zero")
	expectStall(t, "output that the client does not read", written(t, client, "channel"))

	frozen, conn := r.dialDeafly()
	startUnread(t, frozen, "echo $$ >socket; until [ -e go ]; do sleep 0.02; done; exec cat /dev/zero")
	conn.deaf.Store(true)
	output(t, client, "touch go")
	expectStall(t, "output to a frozen client", written(t, client, "socket"))

	session, err := client.NewSession()
	must(t, err)
	stdin, err := session.StdinPipe()
	must(t, err)
	must(t, session.Start("exec sleep 600"))
	var sent atomic.Int64
	go func() {
		for block := make([]byte, 32<<10); ; sent.Add(int64(len(block))) {
			if _, err := stdin.Write(block); err != nil {
				return
			}
		}
	}()
	expectStall(t, "input that the command does not read", sent.Load)
	// A signal must get past that input.
	must(t, session.Signal(ssh.SIGTERM))
	if exit, ok := session.Wait().(*ssh.ExitError); !ok || exit.Signal() != "TERM" { //nolint:errorlint // never wrapped
		t.Errorf("the command ended with %v, not by the signal", exit)
	}
}

func TestADeadClientIsDroppedAndAQuietOneIsNot(t *testing.T) {
	t.Parallel()
	r := newRig(t, 500*time.Millisecond)
	quiet, probe := r.dial(), r.dial()
	dead, conn := r.dialDeafly()
	session, err := dead.NewSession()
	must(t, err)
	must(t, session.RequestPty("xterm", 24, 80, nil))
	must(t, session.Start("trap 'touch hung-up; exit' HUP; touch up; while :; do sleep 0.05; done"))
	output(t, probe, "until [ -e up ]; do sleep 0.02; done")
	conn.deaf.Store(true)
	testrig.Eventually(t, "the dead client's terminal to hang up", func() bool { return output(t, probe, "ls") == "hung-up\nup" })
	// It has been silent for longer than the dead one.
	if got := output(t, quiet, "echo here"); got != "here" {
		t.Errorf("the quiet client got %q", got)
	}
}

func TestACommandEndsWhenItsClientStopsReadingAtAFullWindow(t *testing.T) {
	t.Parallel()
	// Like OpenSSH, this client gives no window back for what it has not read.
	const script = "echo $$ >pid; exec cat /dev/zero"
	for user, line := range map[string]string{"main": script, "agent+main": "exec " + script} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, time.Minute)
			probe := r.dial()
			r.client.User = user
			client := r.dial()
			defer time.AfterFunc(testrig.Patience, func() { client.Close() }).Stop()
			session := startUnread(t, client, line)
			expectStall(t, "the output", written(t, probe, "pid"))
			_, err := session.SendRequest("eow@openssh.com", false, nil)
			must(t, err)
			err = session.Wait()
			if _, ended := errors.AsType[*ssh.ExitError](err); !ended {
				t.Errorf("the session ended with %v, not with a status", err)
			}
		})
	}
}
