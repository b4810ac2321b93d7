package kubernetes

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
)

// exec runs a command in a container until the stream is closed. Why it did not start, or failed, is the error of a
// read. stderr may be nil.
func (b *Backend) exec(c *cluster, pod, container string, stderr io.Writer, command ...string) (*execStream, error) {
	request := c.on(c.core.Post(), pods).Name(pod).SubResource("exec").Timeout(0).Param("container", container).
		Param("stdin", "true").Param("stdout", "true").Param("stderr", strconv.FormatBool(stderr != nil))
	for _, word := range command {
		request.Param("command", word)
	}
	// Some proxies pass only WebSocket, and servers before 1.30 speak only SPDY.
	newer, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, request.URL().String())
	if err != nil {
		return nil, err
	}
	older, err := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, request.URL())
	if err != nil {
		return nil, err
	}
	executor, err := remotecommand.NewFallbackExecutor(newer, older, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(b.ctx)
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	go func() {
		defer cancel()
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: stderr})
		stdout.CloseWithError(c.explain("run a command in the pod", err))
		_ = stdin.Close()
	}()
	return &execStream{input: input, output: output, cancel: cancel}, nil
}

// execStream is the stdin and stdout of an exec.
type execStream struct {
	input  *io.PipeWriter
	output *io.PipeReader
	cancel context.CancelFunc
}

func (s *execStream) Read(p []byte) (int, error)  { return s.output.Read(p) }
func (s *execStream) Write(p []byte) (int, error) { return s.input.Write(p) }
func (s *execStream) CloseWrite() error           { return s.input.Close() }

func (s *execStream) Close() error {
	s.cancel()
	_ = s.input.Close()
	return s.output.Close()
}
