package command

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"devgate/agent"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
)

func runsChangeCommands() []spec {
	return []spec{
		{name: "runs diff", usage: "ID", summary: "Print what a run changed, for git apply.", least: 1, most: 1, anyThread: true, define: defineDiff},
		{name: "runs undo", usage: "ID", summary: "Take back what a run changed.", least: 1, most: 1, anyThread: true, define: defineUndo},
		{name: "runs redo", usage: "ID", summary: "Bring back what `runs undo` took.", least: 1, most: 1, anyThread: true, define: plain(redoRun)},
	}
}

type changesJSON struct {
	ID string `json:"id"`
	wire.ChangesReport
}

func defineDiff(flags *pflag.FlagSet) action {
	partial := flags.Bool("partial", false, "exit with 0 even if a limit has kept a change out of the patch")
	return func(ctx context.Context, c *call) error { return diffRun(ctx, c, *partial) }
}

func diffRun(ctx context.Context, c *call, partial bool) error {
	info, err := c.findRun(ctx)
	if err != nil {
		return err
	}
	text, began := &textWriter{to: c.Stdout, convert: printable.Text}, false
	out := agent.DiffOutput{Patch: text, UTF8: c.json}
	if c.json {
		text.convert = inJSONString
	} else if c.Terminal == nil {
		out.Patch = c.Stdout
	}
	var missing wire.ChangeList
	out.Report = func(report wire.ChangesReport) error {
		missing = report.Missing
		if c.words[0] == "last" && !c.json {
			c.notify("these are the changes of run %s, started %s", info.ID, ago(info.Started))
		}
		if info.Status == agent.Running {
			report.Notes = append(report.Notes, "the run is still going; these are its changes so far")
		}
		c.notifyList("changed outside the working directory, so not in the patch", report.Elsewhere)
		c.notifyGaps(report)
		if !c.json {
			return nil
		}
		// The patch is the object's last field, so that it can be streamed.
		head, err := json.Marshal(changesJSON{info.ID, report})
		if began = err == nil; began {
			_, err = fmt.Fprintf(c.Stdout, `%s,"patch":"`, bytes.TrimSuffix(head, []byte("}")))
		}
		return err
	}
	err = c.Runner.Diff(ctx, info, out)
	if err == nil {
		err = text.flush()
	}
	switch {
	case began && err == nil:
		_, err = fmt.Fprintln(c.Stdout, `"}`)
	case began:
		fmt.Fprintln(c.Stdout) // the object stays open, so that no parser takes half a patch for the whole
	}
	if err == nil && missing.Count > 0 && !partial {
		c.notify("the patch is not whole, because of %s; copy those with sftp, and add --partial to accept the rest", someOf(missing))
		return statusError(statusFailed)
	}
	return changesFailure(err)
}

// putBack is undo or redo, and the words for its outcomes.
type putBack struct {
	do                          func(context.Context, agent.Info, io.Writer) (wire.ChangesReport, error)
	verb, past, participle, fix string
}

func defineUndo(flags *pflag.FlagSet) action {
	partial := flags.Bool("partial", false, "exit with 0 even if a limit has kept a change from being undone")
	return func(ctx context.Context, c *call) error {
		return putBack{c.Runner.Undo, "take back", "took back", "undone",
			"put them back as the run left them, or take a part back with `runs diff` and `git apply -R`"}.run(ctx, c, *partial)
	}
}

func redoRun(ctx context.Context, c *call) error {
	return putBack{c.Runner.Redo, "bring back", "brought back", "brought back", "move those files out of the way, and try again"}.run(ctx, c, true)
}

func (p putBack) run(ctx context.Context, c *call, partial bool) error {
	info, err := c.findRun(ctx)
	if err != nil {
		return err
	}
	report, err := p.do(ctx, info, c.Stderr)
	if err != nil {
		return changesFailure(err)
	}
	if report.Conflicts.Count > 0 {
		const code = "conflict"
		message := fmt.Sprintf("nothing was %s, because of %s; %s", p.participle, someOf(report.Conflicts), p.fix)
		c.notify("%s", message)
		if c.json {
			_ = c.printJSON(map[string]any{"error": map[string]string{"code": code, "message": message}, "conflicts": report.Conflicts})
		}
		return statusError(statusFailed)
	}
	c.notifyList("also "+p.participle+", outside the working directory", report.Elsewhere)
	c.notifyGaps(report)
	switch count := report.Files.Count + report.Elsewhere.Count; {
	case c.json:
		err = c.printJSON(changesJSON{info.ID, report})
	case count == 0:
		c.notify("run %s has no files to %s", info.ID, p.verb)
	case count == 1:
		c.notify("%s what run %s did to 1 file", p.past, info.ID)
	default:
		c.notify("%s what run %s did to %d files", p.past, info.ID, count)
	}
	if report.Missing.Count > 0 && !partial {
		c.notify("the undo is not whole, because of %s; mend those by hand, or add --partial to accept that", someOf(report.Missing))
		return statusError(statusFailed)
	}
	return err
}

// changesFailure is boxFailure for work that the runner can refuse too.
func changesFailure(err error) error {
	if _, own := errors.AsType[*agent.Error](err); own {
		return err
	}
	return boxFailure(err)
}

// notifyGaps says what a report does not cover.
func (c *call) notifyGaps(report wire.ChangesReport) {
	c.notifyList("changed, but left out", report.LeftOut)
	c.notifyList("folders left out", report.Unseen)
	for _, note := range report.Notes {
		c.notify("%s", note)
	}
}

func (c *call) notifyList(what string, list wire.ChangeList) {
	if list.Count > 0 {
		c.notify("%s: %s", what, someOf(list))
	}
}

func someOf(list wire.ChangeList) string {
	const most = 20
	var names []string
	for _, item := range list.Items[:min(len(list.Items), most)] {
		names = append(names, fmt.Sprintf("%s (%s)", item.Path, item.Status))
	}
	if more := list.Count - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

// textWriter converts a stream in pieces that split no character.
type textWriter struct {
	to      io.Writer
	convert func(string) string
	held    []byte
}

func (w *textWriter) Write(p []byte) (int, error) {
	w.held = append(w.held, p...)
	end := len(w.held)
	for i := max(0, end-utf8.UTFMax+1); i < end; i++ {
		if !utf8.FullRune(w.held[i:]) {
			end = i
		}
	}
	_, err := io.WriteString(w.to, w.convert(string(w.held[:end])))
	w.held = append(w.held[:0], w.held[end:]...)
	return len(p), err
}

func (w *textWriter) flush() error {
	_, err := io.WriteString(w.to, w.convert(string(w.held)))
	return err
}

// inJSONString escapes text for a JSON string, and with it all that a terminal could act on.
func inJSONString(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '\n':
			out.WriteString(`\n`)
		case r == '"' || r == '\\':
			out.Write([]byte{'\\', byte(r)})
		case r < ' ' || r > '~' && printable.Line(string(r)) != string(r):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}
