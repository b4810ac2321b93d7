package command

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"devgate/agent"
	"devgate/gateway/internal/markdown"
	"devgate/internal/printable"
)

// echoedLines is how much of a message of the user's is repeated on the screen.
const echoedLines = 20

func (ch *chat) echo(text string) {
	lines := strings.Split(strings.TrimSpace(printable.Text(text)), "\n")
	if extra := len(lines) - echoedLines; extra > 1 {
		lines = append(lines[:echoedLines], fmt.Sprintf("… %d more lines", extra))
	}
	ch.showPrompt()
	ch.message(speakerUser, strings.Join(lines, "\n"))
}

func (ch *chat) show(item followed) {
	t, event := ch.turn, item.Event
	switch {
	case item.err != nil:
		ch.endMessage()
		ch.complain(item.err)
		ch.endTurn(false)
	case event.Type == agent.RunStarted:
		if t.own == nil {
			ch.echo(event.Text)
		}
		t.progress.now.began = event.Time
		ch.activity(t.progress.now)
	case event.Type == agent.MessageDelta && event.Agent == "":
		ch.stream(event.Text)
	case event.Type == agent.Message && event.Agent == "":
		if ch.stream(event.Text[min(t.streamed, len(event.Text)):]) {
			event.Text = ""
		}
		ch.endMessage()
		event.Final = false
		t.progress.show(event)
	case event.Type == agent.RunFinished:
		ch.finish(event)
	default:
		if event.Type == agent.Steered && len(t.unheard) > 0 {
			t.unheard = t.unheard[1:]
		}
		if event.Type == agent.Retrying && event.Agent == "" {
			ch.endMessage()
		}
		t.progress.show(event)
		ch.follow(event)
	}
}

func (ch *chat) finish(last agent.Event) {
	t := ch.turn
	ch.endMessage()
	t.progress.closeSteps(last)
	ch.activity(activity{})
	if last.Status == agent.Waiting && ch.asked != "" {
		t.events, t.own = nil, nil
		return
	}
	ch.print(faint, "", capital(t.progress.summary(last)))
	if last.Error != nil && !strings.HasSuffix(last.Error.Message, stoppedByUser) {
		ch.complain(last.Error)
	}
	ch.print(nil, "")
	ch.endTurn(last.Status == agent.Completed)
}

// stream shows more of a message as Markdown, and reports whether the terminal can.
func (ch *chat) stream(text string) bool {
	d, ok := ch.prompter.(*terminalDisplay)
	if !ok {
		return false
	}
	t := ch.turn
	var rows []string
	if t.streamed == 0 && text != "" {
		rows = []string{""}
	}
	t.text.Width, t.text.Colour, t.streamed = d.width()-1, d.colour, t.streamed+len(text)
	rows = append(rows, t.text.Write(text)...)
	rest := t.text.Rest()
	rest = rest[max(len(rest)-d.height(), 0):]
	for i, row := range rest {
		rest[i] = ansi.Truncate(row, t.text.Width, "…")
	}
	d.change(func() { d.unsettled = rest })
	if len(rows) > 0 {
		d.put(rows...)
	}
	return true
}

func (ch *chat) endMessage() {
	t := ch.turn
	if d, ok := ch.prompter.(*terminalDisplay); ok && t.streamed > 0 {
		d.change(func() { d.unsettled = nil })
		d.put(append(t.text.Rest(), "")...)
	}
	t.text, t.streamed = markdown.Stream{}, 0
}
