package gateway

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"devgate/internal/testing/testrig"
)

// cutConn ends its connection in the middle of a write, once it has made so many.
type cutConn struct {
	net.Conn
	left  atomic.Int64
	reset bool
}

func (c *cutConn) Write(p []byte) (int, error) {
	if c.left.Add(-1) >= 0 {
		return c.Conn.Write(p)
	}
	_, _ = c.Conn.Write(p[:len(p)/2])
	if tcp, ok := c.Conn.(*net.TCPConn); ok && c.reset {
		_ = tcp.SetLinger(0)
	}
	return 0, errors.Join(errors.New("cut"), c.Close())
}

// kinds is how many kinds of channel and listener there are.
const kinds = 6

// useEverything opens one of each kind of channel and listener, and leaves them open.
func useEverything(client *ssh.Client, n int) error {
	start := func(requests ...func(*ssh.Session) error) error {
		session, err := client.NewSession()
		if err != nil {
			return err
		}
		// With pipes that no one serves, input stays open and output backs up.
		_, _ = session.StdinPipe()
		_, _ = session.StdoutPipe()
		for _, request := range requests {
			if err := request(session); err != nil {
				return err
			}
		}
		return nil
	}
	ask := func(name string, payload []byte) func(*ssh.Session) error {
		return func(s *ssh.Session) error {
			granted, err := s.SendRequest(name, true, payload)
			if err == nil && !granted {
				err = errors.New(name + " was refused")
			}
			return err
		}
	}
	text := func(s string) []byte { return ssh.Marshal(struct{ Text string }{s}) }
	x11 := ssh.Marshal(struct {
		Single           bool
		Protocol, Cookie string
		Screen           uint32
	}{Protocol: "MIT-MAGIC-COOKIE-1", Cookie: "00ff"})
	through := func(network, address string) error {
		listener, err := client.Listen(network, address)
		if err != nil {
			return err
		}
		near, err := client.Dial(network, listener.Addr().String())
		if err != nil {
			return err
		}
		far, err := listener.Accept()
		if err != nil {
			return err
		}
		if _, err := near.Write([]byte("x")); err != nil {
			return err
		}
		if _, err := io.ReadFull(far, make([]byte, 1)); err != nil {
			return err
		}
		return near.(interface{ CloseWrite() error }).CloseWrite() // a half-closed connection is easily forgotten
	}
	steps := [kinds]func() error{
		func() error {
			return start(ask("auth-agent-req@openssh.com", nil), ask("x11-req", x11), ask("exec", text("exec cat")))
		},
		func() error {
			return start(func(s *ssh.Session) error { return s.RequestPty("xterm", 24, 80, nil) }, ask("exec", text("exec sleep 600")))
		},
		func() error { return start(ask("exec", text("exec yes"))) },
		func() error { return start(ask("subsystem", text("sftp"))) },
		func() error { return through("tcp", "127.0.0.1:0") },
		func() error { return through("unix", fmt.Sprintf("/tmp/socket-%d", n)) },
	}
	for i := range steps {
		if err := steps[(i+n)%len(steps)](); err != nil {
			return err
		}
	}
	return nil
}

// holdings is what a connection could leave behind.
type holdings struct {
	gatewayGoroutines, gatewayDescriptors, guestGoroutines, guestDescriptors int
	inBox                                                                    string
	// open says what the gateway's descriptors are.
	open []string
}

func (r *rig) holdings(probe *ssh.Client) holdings {
	info, err := r.boxes.Get(r.t.Context(), testBox)
	must(r.t, err)
	h := holdings{inBox: output(r.t, probe, `shopt -s nullglob; set -- /proc/[0-9]*; echo $# processes; echo /tmp/ssh-*
		cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep -c ' 0A '; grep -c ' 00010000 ' /proc/net/unix; true`)}
	usage := r.boxes.Measure(r.t.Context(), info)
	if usage == nil {
		r.t.Fatal("the guest does not answer")
	}
	descriptors, err := os.ReadDir("/proc/self/fd")
	must(r.t, err)
	for _, descriptor := range descriptors {
		target, _ := os.Readlink("/proc/self/fd/" + descriptor.Name())
		h.open = append(h.open, filepath.Base(target))
	}
	h.gatewayGoroutines, h.gatewayDescriptors = runtime.NumGoroutine(), len(descriptors)
	h.guestGoroutines, h.guestDescriptors = usage.Goroutines, usage.Descriptors
	return h
}

func TestConnectionsCutAtAnyWriteLeaveNothingBehind(t *testing.T) {
	r := newRig(t, time.Minute)
	probe := r.dial()
	before := r.holdings(probe)

	// One whole pass shows how many writes there are to cut at, and that the probe sees what a connection holds.
	const plenty = 1 << 30
	whole := &cutConn{}
	whole.left.Store(plenty)
	client, err := r.connect(func(conn net.Conn) net.Conn { whole.Conn = conn; return whole })
	must(t, err)
	must(t, useEverything(client, 0))
	writes := plenty - whole.left.Load()
	if busy := r.holdings(probe); busy.inBox == before.inBox || busy.guestDescriptors <= before.guestDescriptors ||
		busy.guestGoroutines <= before.guestGoroutines || busy.gatewayGoroutines <= before.gatewayGoroutines {
		t.Fatalf("a busy connection goes unnoticed: %+v, and before it %+v", busy, before)
	}
	client.Close()

	// Each write is cut once with each kind of channel first.
	t.Logf("%d writes", writes)
	var group errgroup.Group
	group.SetLimit(4)
	for n := range int(writes+2) * kinds {
		cut := &cutConn{reset: (n+n/kinds)%2 == 0}
		cut.left.Store(int64(n / kinds))
		group.Go(func() error {
			client, err := r.connect(func(conn net.Conn) net.Conn { cut.Conn = conn; return cut })
			if err == nil {
				defer client.Close()
				err = useEverything(client, n+1)
			}
			if cut.left.Load() < 0 {
				return nil
			}
			return err
		})
	}
	must(t, group.Wait())

	var after holdings
	defer func() { t.Logf("before: %+v\nafter: %+v", before, after) }()
	testrig.Eventually(t, "all to be as before", func() bool {
		after = r.holdings(probe)
		return after.inBox == before.inBox &&
			after.gatewayGoroutines <= before.gatewayGoroutines && after.gatewayDescriptors <= before.gatewayDescriptors &&
			after.guestGoroutines <= before.guestGoroutines && after.guestDescriptors <= before.guestDescriptors
	})
}
