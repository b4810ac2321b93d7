package command

import (
	"encoding/json"
	"io"
	"strings"

	"devgate/agent"
	"devgate/internal/printable"
)

// runView shows one run to one client.
type runView struct {
	c        *call
	run      string
	progress *progress // nil when quiet
}

// newRunView returns a view of the run with this id. The caller closes it before it writes anything itself.
func (c *call) newRunView(run string, quiet bool) *runView {
	v := &runView{c: c, run: run}
	switch {
	case quiet:
	// Lines of JSON would land among the rows that are redrawn.
	case c.Terminal == nil || c.json || c.Terminal.isDumb():
		v.progress = newProgress(&logDisplay{w: c.Stderr}, run, c.ref.Thread)
	default:
		v.progress = newProgress(newTerminalDisplay(c.Stderr, c.Terminal, c.Env), run, c.ref.Thread)
	}
	return v
}

func (t *Terminal) isDumb() bool { return t.PTY.Term == "" || t.PTY.Term == "dumb" }

// show does all that an event calls for: progress, and its line of --json or the answer.
func (v *runView) show(event agent.Event) error {
	if v.progress != nil {
		v.progress.show(event)
	}
	if v.c.json {
		return v.c.printEvent(v.run, event)
	}
	if event.Type == agent.RunFinished {
		v.close()
		return printAnswer(v.c.Stdout, event.Output)
	}
	return nil
}

// close gives the terminal back. It may be called more than once.
func (v *runView) close() {
	if v.progress != nil {
		v.progress.display.close()
	}
}

// printAnswer makes the answer harmless, because stdout is often a terminal or a log, which only the client knows.
func printAnswer(w io.Writer, answer string) error {
	if json.Valid([]byte(answer)) {
		answer = printable.JSON(answer)
	} else {
		answer = printable.Log(answer)
	}
	if answer != "" && answer[len(answer)-1] != '\n' {
		answer += "\n"
	}
	_, err := io.WriteString(w, answer)
	return err
}

// printEvent writes an event as `run --json` gives it, if it gives that type.
func (c *call) printEvent(run string, event agent.Event) error {
	line := eventJSON(run, c.ref.Thread, event)
	if line == nil {
		return nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(line); err != nil {
		return err
	}
	_, err := io.WriteString(c.Stdout, printable.JSON(text.String()))
	return err
}

// eventJSON has the names that scripts depend on.
func eventJSON(run, thread string, event agent.Event) map[string]any {
	line := map[string]any{"type": event.Type}
	if event.Command != nil && event.Command.Exit != nil {
		line["exit_code"] = *event.Command.Exit
	}
	if event.Agent != "" {
		line["agent"], line["parent"] = event.Agent, event.Parent
	}
	switch event.Type {
	case agent.RunStarted:
		line["run"], line["thread"] = run, thread
	case agent.Message, agent.Notice, agent.Steered:
		line["text"] = event.Text
	case agent.ApprovalDecided:
		line["call"], line["allowed"] = event.Call, !event.Failed
	case agent.ToolStarted, agent.ApprovalRequested:
		line["call"], line["name"], line["arguments"] = event.Call, event.Name, event.Arguments
	case agent.ToolFinished:
		line["call"], line["output"] = event.Call, event.Output
		if event.Diff != "" {
			line["diff"] = event.Diff
		}
		if len(event.Plan) > 0 {
			line["plan"] = event.Plan
		}
	case agent.CheckStarted:
		line["command"] = event.Text
	case agent.CheckFinished:
		line["passed"], line["output"] = !event.Failed, commandOutput(event)
	case agent.RunFinished:
		usage := map[string]any{
			"input_tokens": event.Usage.Input, "cached_tokens": event.Usage.Cached, "output_tokens": event.Usage.Output,
		}
		if event.Cost != 0 {
			usage["cost"] = event.Cost
		}
		line["status"], line["output"], line["usage"] = event.Status, event.Output, usage
		if event.Error != nil {
			line["error"] = event.Error
		}
	default:
		return nil
	}
	return line
}

// commandOutput is an event's output without the heading that is meant for the model.
func commandOutput(event agent.Event) string {
	if event.Command == nil {
		return event.Output
	}
	return event.Output[min(event.Command.OutputAt, len(event.Output)):]
}
