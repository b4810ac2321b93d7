package command

import (
	"io"

	"devgate/gateway/internal/view"
	"devgate/internal/sink"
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
func outputEvents(to io.Writer) (stdout, stderr io.Writer) {
	out := &view.Output{Stdout: sink.Lock(to)}
	return eventWriter{out, "stdout"}, eventWriter{out, "stderr"}
}

type eventWriter struct {
	out    *view.Output
	stream string
}

func (w eventWriter) Write(data []byte) (int, error) {
	if err := w.out.PrintJSON(outputEvent{w.stream, data}); err != nil {
		return 0, err
	}
	return len(data), nil
}
