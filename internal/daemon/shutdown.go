package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"devgate/gateway"
)

var errTerminated = errors.New("SIGTERM")

// untilSignal returns a context that SIGINT ends, or SIGTERM with the cause errTerminated. A second signal ends the
// process, which loses nothing that a crash would not.
func untilSignal(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	go func() {
		if <-signals == syscall.SIGTERM {
			cancel(errTerminated)
		} else {
			cancel(nil)
		}
		// Not left to the default action, which Linux skips for a container's first process.
		first, second := time.Now(), <-signals
		// timeout(1) and its like send one SIGTERM to the process, and another to its group.
		for second == syscall.SIGTERM && time.Since(first) < time.Second {
			second = <-signals
		}
		number, _ := second.(syscall.Signal)
		fmt.Fprintln(os.Stderr, "devgate: ending at once, after a second signal")
		os.Exit(128 + int(number))
	}()
	return ctx
}

func (s *setup) drain(server *gateway.Server) {
	timeout := time.Duration(*s.live.Get().DrainTimeout)
	if _, sessions := server.Load(); sessions > 0 && timeout > 0 {
		s.log.Info("draining; a second signal ends the gateway at once", "sessions", sessions, "timeout", timeout)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if left := server.Drain(ctx); left > 0 {
		s.log.Info("ending the sessions that outlasted drain_timeout", "sessions", left)
	}
}
