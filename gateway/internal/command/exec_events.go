package command

import (
	"io"
	"sync"

	"devgate/gateway/internal/view"
)

// outputEvent and exitEvent are the lines of `exec --events`.
type outputEvent struct {
	Type string `json:"type"`
	Data []byte `json:"base64"`
}

type exitEvent struct {
	Type      string `json:"type"`
	ExitCode  int    `json:"exit_code"`
	Truncated bool   `json:"truncated"`
	TimedOut  bool   `json:"timed_out"`
}

// outputEvents returns writers that print each write as an event. The two may be used at once.
func outputEvents(out *view.Output) (stdout, stderr io.Writer) {
	mu := &sync.Mutex{}
	return eventWriter{out, mu, "stdout"}, eventWriter{out, mu, "stderr"}
}

type eventWriter struct {
	out    *view.Output
	mu     *sync.Mutex
	stream string
}

func (w eventWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.out.PrintJSON(outputEvent{w.stream, data}); err != nil {
		return 0, err
	}
	return len(data), nil
}
