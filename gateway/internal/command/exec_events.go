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
	events := func(stream string) sink.Func {
		return func(data []byte) (int, error) {
			if err := out.PrintJSON(outputEvent{stream, data}); err != nil {
				return 0, err
			}
			return len(data), nil
		}
	}
	return events("stdout"), events("stderr")
}
