package command

import (
	"fmt"
	"io"
	"strings"

	"devgate/agent"
	"devgate/internal/printable"
)

// runView shows one run to one client.
type runView struct {
	c        *call
	run      string
	progress *progressView // nil when quiet
}

// newRunView returns a view of the run with this id. The caller closes it before it writes anything itself.
func (c *call) newRunView(run string, quiet bool) *runView {
	v := &runView{c: c, run: run}
	if !quiet {
		v.progress = &progressView{w: c.Stderr}
	}
	return v
}

// show does all that an event calls for: progress, and its line of --json or the answer.
func (v *runView) show(event agent.Event) error {
	if v.progress != nil {
		v.progress.show(event)
	}
	if v.c.json {
		return v.c.printEvent(v.run, event)
	}
	if event.Type == agent.RunFinished {
		return printAnswer(v.c.Stdout, event.Output)
	}
	return nil
}

// close gives the terminal back. It may be called more than once.
func (v *runView) close() {}

// printAnswer is printable because stdout is often a terminal, which only the client knows.
func printAnswer(w io.Writer, answer string) error {
	answer = printable.Text(answer)
	if answer != "" && answer[len(answer)-1] != '\n' {
		answer += "\n"
	}
	_, err := fmt.Fprint(w, answer)
	return err
}

// printEvent writes an event as `run --json` gives it, if it gives that type. Scripts depend on these names.
func (c *call) printEvent(run string, event agent.Event) error {
	line := map[string]any{"type": event.Type}
	switch event.Type {
	case agent.RunStarted:
		line["run"], line["thread"] = run, c.ref.Thread
	case agent.Message:
		line["text"] = event.Text
	case agent.ToolStarted:
		line["call"], line["name"], line["arguments"] = event.Call, event.Name, event.Arguments
	case agent.ToolFinished:
		line["call"], line["output"] = event.Call, event.Output
	case agent.RunFinished:
		line["status"], line["output"] = event.Status, event.Output
		line["usage"] = map[string]int64{
			"input_tokens": event.Usage.Input, "cached_tokens": event.Usage.Cached, "output_tokens": event.Usage.Output,
		}
		if event.Error != nil {
			line["error"] = event.Error
		}
	default:
		return nil
	}
	return c.printJSON(line)
}

// progressView shows a run as plain lines, which suit a terminal and a CI log alike.
type progressView struct {
	w       io.Writer
	started agent.Event
	kinds   map[string]agent.ToolKind // of the calls in progress
}

const (
	shownLines     = 8
	shownLineRunes = 200
)

func (v *progressView) show(event agent.Event) {
	switch event.Type {
	case agent.RunStarted:
		v.started, v.kinds = event, map[string]agent.ToolKind{}
	case agent.Message:
		// The answer goes to stdout, and would else appear twice on a terminal.
		if text := strings.TrimSpace(event.Text); !event.Final && text != "" {
			fmt.Fprintln(v.w, printable.Text(text))
		}
	case agent.Retrying:
		fmt.Fprintf(v.w, "devgate: %s\n", printable.Line(event.Text))
	case agent.ToolStarted:
		v.kinds[event.Call] = event.Kind
		v.excerpt("", "> ", event.Title)
	case agent.ToolFinished:
		if event.Failed || v.kinds[event.Call] == agent.KindExecute {
			v.excerpt("  | ", "  | ", event.Output)
		}
		delete(v.kinds, event.Call)
	case agent.RunFinished:
		if event.Usage.Input > 0 {
			fmt.Fprintf(v.w, "devgate: %.1fs, %d tokens in (%d cached), %d out\n",
				event.Time.Sub(v.started.Time).Seconds(), event.Usage.Input, event.Usage.Cached, event.Usage.Output)
		}
	default:
	}
}

// excerpt shows the first and last lines of text, each after a prefix.
func (v *progressView) excerpt(firstPrefix, prefix, text string) {
	lines := strings.Split(strings.TrimRight(printable.Text(text), "\n"), "\n")
	if extra := len(lines) - shownLines; extra > 1 {
		lines[shownLines/2] = fmt.Sprintf("… %d more lines", extra)
		lines = append(lines[:shownLines/2+1], lines[len(lines)-shownLines/2:]...)
	}
	for i, line := range lines {
		if lines[i] = fmt.Sprintf("%.*s", shownLineRunes, line); len(lines[i]) < len(line) {
			lines[i] += "…"
		}
	}
	fmt.Fprintln(v.w, firstPrefix+strings.Join(lines, "\n"+prefix))
}
