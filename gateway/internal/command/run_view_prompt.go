package command

import (
	"io"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"

	"devgate/gateway/internal/lineedit"
	"devgate/internal/printable"
)

// prompter is a display that a person types into. print and prompt are safe for concurrent use.
type prompter interface {
	display
	// print adds lines that stay.
	print(style ansi.Style, lines ...string)
	// prompt replaces what is being typed. The zero prompt shows nothing.
	prompt(prompt)
	// control sends a sequence of ours, and reports whether the terminal takes any.
	control(sequence string) bool
}

type prompt struct {
	label, hint string
	text        string
	cursor      int
	// alone hides the other live rows.
	alone bool
}

func (c *call) newPrompter(w io.Writer, terminal *Terminal) prompter {
	if terminal.isDumb() {
		p := &plainPrompter{to: w}
		p.w = p
		return p
	}
	return newTerminalDisplay(w, terminal, c.Env)
}

func (d *terminalDisplay) print(style ansi.Style, lines ...string) {
	rows := make([]string, len(lines))
	for i, line := range lines {
		rows[i] = d.paint(style, expandTabs(line))
	}
	d.keep(rows...)
}

func (d *terminalDisplay) prompt(p prompt) {
	d.change(func() { d.input = p })
	d.keep()
}

func (d *terminalDisplay) control(sequence string) bool {
	d.change(func() { _, _ = io.WriteString(d.w, sequence) })
	return true
}

// withPrompt adds the prompt to the live rows. Below the first of them, a drawn cursor stands in for the real one.
func (d *terminalDisplay) withPrompt(live []string) ([]string, cursor) {
	if len(live) > 0 {
		live = append(live, "")
	}
	p, width := d.input, d.columns-1
	label := ansi.Truncate(p.label, width/2, "")
	indent := ansi.StringWidth(label)
	layout := lineedit.Lay(p.text, p.cursor, width-indent, max(d.rows/3, 1))
	var at cursor
	for i, row := range layout.Rows {
		if i == layout.Row && len(live) == 0 {
			at = cursor{inPrompt: true, column: indent + ansi.StringWidth(row[:layout.Offset])}
		} else if i == layout.Row {
			before, after := row[:layout.Offset], row[layout.Offset:]+" "
			under, _ := ansi.FirstGraphemeCluster(after, ansi.GraphemeWidth)
			at, row = cursor{hidden: true}, before+ansi.Style{}.Reverse(true).Styled(under)+strings.TrimSuffix(after[len(under):], " ")
		}
		live, label = append(live, d.paint(bold, label)+row), strings.Repeat(" ", indent)
	}
	if p.hint != "" {
		live = append(live, d.paint(faint, ansi.Truncate("  "+p.hint, width, "…")))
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

func (p *plainPrompter) print(_ ansi.Style, lines ...string) {
	_, _ = io.WriteString(p, printable.Log(strings.Join(lines, "\n")+"\n"))
}

// prompt shows the row that has the cursor, and no more.
func (p *plainPrompter) prompt(input prompt) {
	const width = 79
	label := strings.ReplaceAll(input.label, "›", ">")
	line := label + lineedit.Lay(input.text, input.cursor, width-len(label), 1).Rows[0]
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

func (*plainPrompter) control(string) bool { return false }

func (p *plainPrompter) close() { p.prompt(prompt{}) }
