// Package acp offers the agent to editors over the Agent Client Protocol, version 1.
package acp

import (
	"context"
	"io"
	"log/slog"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/agent"
	"devgate/devbox"
)

// Config is what Serve needs.
type Config struct {
	Runner *agent.Runner
	// Ref is the box, whose conversation every session continues.
	Ref     devbox.Ref
	Version string
	Log     *slog.Logger
}

// Serve speaks to one editor until in or ctx ends, which cancels its prompts. stderr gets notices about the box.
// The caller then closes in and out, to end a read or a write that is still blocked.
func Serve(ctx context.Context, c Config, in io.Reader, out, stderr io.Writer) error {
	s := &server{config: c, stderr: &lockedWriter{w: stderr}, sessions: map[sdk.SessionId]session{}}
	lines := newTransport(out)
	requests, toSDK := io.Pipe()
	s.conn = sdk.NewAgentSideConnection(s, lines, requests)
	// The SDK would log what the editor sends.
	s.conn.SetLogger(slog.New(slog.DiscardHandler))
	go func() {
		<-s.conn.Done()
		_ = requests.Close()
	}()
	read := make(chan error, 1)
	go func() { read <- lines.forward(in, toSDK) }()
	var err error
	select {
	case err = <-read:
	case <-ctx.Done():
	}
	_ = toSDK.Close()
	lines.drain(ctx)
	return err
}
