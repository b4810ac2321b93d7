//go:build linux

package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"devgate/internal/link/wire"
	"devgate/internal/sink"
)

// maxWaiting bounds one listener's unclaimed connections. More wait in the kernel's queue.
const maxWaiting = 64

// listening is the sockets of one wire.OpListen.
type listening struct {
	wire.Listening
	listeners []net.Listener
	// dir, unless empty, is a private folder that goes with them.
	dir string
}

func (g *guest) listen(ctx context.Context, x *wire.Exchange, request wire.Listen) error {
	user, err := g.account(x.User)
	if err != nil {
		return err
	}
	l := &listening{}
	var accepting sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		l.closeListeners()
		if l.dir != "" {
			_ = user.do(func() error { return os.RemoveAll(l.dir) })
		}
		_ = x.SetWriteDeadline(time.Now().Add(linger))
		accepting.Wait()
	}()
	if err := user.do(func() error { return l.open(ctx, user, request) }); err != nil {
		return err
	}
	if err := x.Reply(l.Listening); err != nil {
		return err
	}
	out := sink.Lock(x)
	for _, listener := range l.listeners {
		accepting.Go(func() { g.arrivals.accept(ctx, listener.Accept, out) })
	}
	_, _ = io.Copy(io.Discard, x) // until the gateway ends its side, in whatever way
	return nil
}

func (l *listening) open(ctx context.Context, user *account, request wire.Listen) (err error) {
	switch request.Kind {
	case wire.ListenTCP:
		if request.Port > 0 && request.Port < 1024 && user.UID != 0 {
			return fmt.Errorf("only root may listen on port %d", request.Port)
		}
		return l.openLoopback(ctx, request.Port)
	case wire.ListenUnix:
		return l.openUnix(ctx, socketPath(request.Path))
	case wire.ListenAgent:
		if l.dir, err = privateDir(); err != nil {
			return err
		}
		path := l.dir + "/agent." + strconv.Itoa(os.Getpid())
		l.Env = []string{"SSH_AUTH_SOCK=" + path}
		return l.openUnix(ctx, path)
	case wire.ListenX11:
		return l.openDisplay(ctx, request.X11)
	}
	return errors.ErrUnsupported
}

// privateDir makes a folder of the user's. An image may have no /tmp, or a full one.
func privateDir() (string, error) {
	dir, err := os.MkdirTemp("/tmp", "ssh-")
	if err != nil {
		if dir, shmErr := os.MkdirTemp("/dev/shm", "ssh-"); shmErr == nil {
			return dir, nil
		}
	}
	return dir, err
}

// openLoopback listens on both loopback addresses, or on the one that the box has.
func (l *listening) openLoopback(ctx context.Context, port int) error {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	for _, host := range []string{"127.0.0.1", "::1"} {
		listener, err := config.Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil {
			if len(l.listeners) > 0 {
				break
			}
			return err
		}
		l.listeners = append(l.listeners, listener)
		if address, ok := listener.Addr().(*net.TCPAddr); ok {
			port = address.Port
		}
	}
	l.Port = port
	return nil
}

// openUnix listens as sshd does by default: for the user alone, never over a file, and leaving the file behind.
func (l *listening) openUnix(ctx context.Context, path string) error {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		// The file gets the socket's mode.
		return raw.Control(func(fd uintptr) { _ = unix.Fchmod(int(fd), 0o600) })
	}}
	listener, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return err
	}
	if socket, ok := listener.(*net.UnixListener); ok {
		socket.SetUnlinkOnClose(false)
	}
	l.listeners = append(l.listeners, listener)
	return nil
}

func (l *listening) closeListeners() {
	for _, listener := range l.listeners {
		_ = listener.Close()
	}
}

// arrivals holds accepted connections until the gateway claims them, since only it opens streams.
type arrivals struct {
	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]arrival
}

type arrival struct {
	conn    net.Conn
	claimed chan struct{}
}

func (a *arrivals) accept(ctx context.Context, next func() (net.Conn, error), out io.Writer) {
	slots := make(chan struct{}, maxWaiting)
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		conn, err := next()
		if err != nil {
			if errors.Is(err, net.ErrClosed) {
				return
			}
			<-slots
			time.Sleep(100 * time.Millisecond) // out of descriptors
			continue
		}
		id, claimed := a.add(conn)
		go func() {
			defer func() { <-slots }()
			select {
			case <-claimed:
			case <-ctx.Done():
				// One that came just before the listener's end is still wanted.
				time.Sleep(time.Second)
			case <-time.After(time.Minute):
			}
			if conn := a.take(id); conn != nil {
				_ = conn.Close()
			}
		}()
		message := describe(conn)
		message.ID = id
		if wire.Send(out, message) != nil {
			return
		}
	}
}

func (a *arrivals) add(conn net.Conn) (uint64, <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiting == nil {
		a.waiting = map[uint64]arrival{}
	}
	a.lastID++
	a.waiting[a.lastID] = arrival{conn, make(chan struct{})}
	return a.lastID, a.waiting[a.lastID].claimed
}

func (a *arrivals) take(id uint64) net.Conn {
	a.mu.Lock()
	defer a.mu.Unlock()
	waiting, ok := a.waiting[id]
	if ok {
		delete(a.waiting, id)
		close(waiting.claimed)
	}
	return waiting.conn
}

func (g *guest) claim(ctx context.Context, x *wire.Exchange, id uint64) error {
	conn := g.arrivals.take(id)
	if conn == nil {
		return wire.NotFound("the connection is gone")
	}
	join(ctx, x, conn)
	return nil
}
