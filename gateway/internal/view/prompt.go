package view

import (
	"io"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"

	"devgate/devbox"
	"devgate/gateway/internal/view/lineedit"
	"devgate/gateway/internal/view/markdown"
	"devgate/internal/printable"
)

// Prompter is a display that a person types into. Print and Prompt are safe for concurrent use.
type Prompter interface {
	Display
	// Print adds lines that stay.
	Print(style ansi.Style, lines ...string)
	// Prompt replaces what is being typed. The zero Prompt shows nothing.
	Prompt(Prompt)
	// Control sends a sequence of ours, and reports whether the terminal takes any.
	Control(sequence string) bool
	// Resize is for a caller that follows the terminal's size itself.
	Resize(devbox.Window)
	// Echo shows a message of the user's.
	Echo(text string)
	// Stream shows more of a message as Markdown, and reports whether the terminal can. EndStream makes it stay.
	Stream(m *Message, text string) bool
	EndStream(m *Message)
}

// Prompt is the text that is being typed, and what stands around it.
type Prompt struct {
	Label, Hint string
	Text        string
	Cursor      int
	// Alone hides the other live rows.
	Alone bool
}

// NewPrompter returns what draws on terminal through w. env is the client's.
func NewPrompter(w io.Writer, terminal *Terminal, env []string) Prompter {
	if terminal.isDumb() {
		p := &plainPrompter{to: w}
		p.w = p
		return p
	}
	return newTerminalDisplay(w, terminal, env)
}

func (d *terminalDisplay) Print(style ansi.Style, lines ...string) {
	rows := make([]string, len(lines))
	for i, line := range lines {
		rows[i] = d.paint(style, expandTabs(line))
	}
	d.keep(rows...)
}

func (d *terminalDisplay) Prompt(p Prompt) {
	d.change(func() { d.input = p })
	d.keep()
}

func (d *terminalDisplay) Control(sequence string) bool {
	d.change(func() { _, _ = io.WriteString(d.w, sequence) })
	return true
}

func (d *terminalDisplay) Resize(window devbox.Window) { d.change(func() { d.resize(window) }) }

func (d *terminalDisplay) Echo(text string) { d.message(speakerUser, text) }

// Message is a message that is coming, of which Streamed bytes are shown.
type Message struct {
	text     markdown.Stream
	Streamed int
}

func (d *terminalDisplay) Stream(m *Message, text string) bool {
	var rows []string
	if m.Streamed == 0 && text != "" {
		rows = []string{""}
	}
	m.text.Width, m.text.Colour, m.Streamed = d.width()-1, d.colour, m.Streamed+len(text)
	rows = append(rows, m.text.Write(text)...)
	rest := m.text.Rest()
	rest = rest[max(len(rest)-d.height(), 0):]
	for i, row := range rest {
		rest[i] = ansi.Truncate(row, m.text.Width, "…")
	}
	d.change(func() { d.unsettled = rest })
	if len(rows) > 0 {
		d.put(rows...)
	}
	return true
}

func (d *terminalDisplay) EndStream(m *Message) {
	if m.Streamed > 0 {
		d.change(func() { d.unsettled = nil })
		d.put(append(m.text.Rest(), "")...)
	}
	*m = Message{}
}

// withPrompt adds the prompt to the live rows. Below the first of them, a drawn cursor stands in for the real one.
func (d *terminalDisplay) withPrompt(live []string) ([]string, cursor) {
	if len(live) > 0 {
		live = append(live, "")
	}
	p, width := d.input, d.columns-1
	label := ansi.Truncate(p.Label, width/2, "")
	indent := ansi.StringWidth(label)
	layout := lineedit.Lay(p.Text, p.Cursor, width-indent, max(d.rows/3, 1))
	var at cursor
	for i, row := range layout.Rows {
		if i == layout.Row && len(live) == 0 {
			at = cursor{inPrompt: true, column: indent + ansi.StringWidth(row[:layout.Offset])}
		} else if i == layout.Row {
			before, after := row[:layout.Offset], row[layout.Offset:]+" "
			under, _ := ansi.FirstGraphemeCluster(after, ansi.GraphemeWidth)
			at, row = cursor{hidden: true}, before+ansi.Style{}.Reverse(true).Styled(under)+strings.TrimSuffix(after[len(under):], " ")
		}
		live, label = append(live, d.paint(Bold, label)+row), strings.Repeat(" ", indent)
	}
	if p.Hint != "" {
		live = append(live, d.paint(Faint, ansi.Truncate("  "+p.Hint, width, "…")))
	}
	return live[max(len(live)-max(d.rows-1, 1), 0):], at
}

// cursor is the state of the real one. The zero cursor shows, and rests above the live rows.
type cursor struct {
	hidden bool
	// inPrompt means that it is in the first live row, at column.
	inPrompt bool
	column   int
}

// enter goes there from the row above the live ones.
func (c cursor) enter(before cursor) (sequence string) {
	if c.inPrompt {
		sequence = ansi.CursorDown(1) + ansi.CursorHorizontalAbsolute(c.column+1)
	}
	switch {
	case c.hidden && !before.hidden:
		sequence += ansi.HideCursor
	case before.hidden && !c.hidden:
		sequence += ansi.ShowCursor
	}
	return sequence
}

// leave goes back, also if a terminal that is now narrower has wrapped the row.
func (c cursor) leave(columns int) string {
	if !c.inPrompt {
		return ""
	}
	return ansi.CursorUp(1 + max(c.column-1, 0)/columns)
}

// plainPrompter is a log for a terminal that knows no sequences, with the echo of what is typed as its last line.
type plainPrompter struct {
	logDisplay
	mu    sync.Mutex
	to    io.Writer
	shown string
}

// Write takes whole lines.
func (p *plainPrompter) Write(lines []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := io.WriteString(p.to, p.erasure()+string(lines)+p.shown)
	return len(lines), err
}

func (p *plainPrompter) erasure() string {
	if p.shown == "" {
		return ""
	}
	return "\r" + strings.Repeat(" ", ansi.StringWidth(p.shown)) + "\r"
}

func (p *plainPrompter) Print(_ ansi.Style, lines ...string) {
	_, _ = io.WriteString(p, printable.Log(strings.Join(lines, "\n")+"\n"))
}

// Prompt shows the row that has the cursor, and no more.
func (p *plainPrompter) Prompt(input Prompt) {
	const width = 79
	label := strings.ReplaceAll(input.Label, "›", ">")
	line := label + lineedit.Lay(input.Text, input.Cursor, width-len(label), 1).Rows[0]
	p.mu.Lock()
	defer p.mu.Unlock()
	added, grew := strings.CutPrefix(line, p.shown)
	if !grew {
		added = p.erasure() + line
	}
	if p.shown = line; added != "" {
		_, _ = io.WriteString(p.to, added)
	}
}

func (*plainPrompter) Control(string) bool          { return false }
func (*plainPrompter) Resize(devbox.Window)         {}
func (*plainPrompter) Stream(*Message, string) bool { return false }
func (*plainPrompter) EndStream(*Message)           {}
func (p *plainPrompter) Echo(text string)           { p.message(speakerUser, text) }

func (p *plainPrompter) Close() { p.Prompt(Prompt{}) }
