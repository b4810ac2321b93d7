package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"devgate/internal/printable"
)

// The terminal's own palette suits both light and dark backgrounds.
var (
	Bold   = ansi.Style{}.Bold()
	Faint  = ansi.Style{}.Faint()
	Red    = ansi.Style{}.ForegroundColor(ansi.Red)
	green  = ansi.Style{}.ForegroundColor(ansi.Green)
	yellow = ansi.Style{}.ForegroundColor(ansi.Yellow)
	cyan   = ansi.Style{}.ForegroundColor(ansi.Cyan)
)

func (d *terminalDisplay) paint(style ansi.Style, text string) string {
	if !d.colour || len(style) == 0 || text == "" {
		return text
	}
	return style.Styled(text)
}

// subagentBar starts each row of a subagent's.
const subagentBar = "  ┆ "

func (d *terminalDisplay) within(sub subagent) { d.by = sub }

// room is the width of the rows that put takes.
func (d *terminalDisplay) room() int {
	if d.by.name != "" {
		return d.width() - ansi.StringWidth(subagentBar)
	}
	return d.width()
}

// put keeps the rows of an event, and sets those of a subagent apart under its name.
func (d *terminalDisplay) put(rows ...string) {
	if d.by.name != "" {
		rows = slices.DeleteFunc(rows, func(row string) bool { return row == "" })
		if d.by != d.lastBy {
			rows = slices.Insert(rows, 0, d.paint(cyan, d.by.name))
		}
		for i, row := range rows {
			rows[i] = d.paint(cyan, subagentBar) + row
		}
	}
	d.lastBy = d.by
	d.keep(rows...)
}

// question cuts nothing, and starts each row with a bar, so that no part of the call can pass for something else.
func (d *terminalDisplay) question(heading string, lines []string) {
	const bar = "┃ "
	rows := []string{""}
	add := func(style ansi.Style, line string) {
		for row := range strings.SplitSeq(ansi.Hardwrap(expandTabs(line), d.room()-ansi.StringWidth(bar), true), "\n") {
			rows = append(rows, d.paint(yellow, bar)+d.paint(style, row))
		}
	}
	add(Bold, heading)
	for _, line := range lines {
		add(nil, line)
	}
	const belowQuestion = 3
	if len(rows) > d.height()-belowQuestion {
		rows = append(rows, d.paint(yellow, fmt.Sprintf("The call takes %d rows; scroll up to read it all.", len(rows)-1)))
	}
	d.put(append(rows, "")...)
}

func (d *terminalDisplay) Notice(text string) {
	rows := wrap("devgate: "+text, d.room())
	for i, row := range rows {
		rows[i] = d.paint(Faint, row)
	}
	d.put(rows...)
}

func (d *terminalDisplay) summary(text string) {
	d.Activity(Activity{})
	d.keep("", d.paint(Faint, Capital(text))+"\n")
}

// Capital starts a sentence with text, whose first letter is ASCII.
func Capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

func (d *terminalDisplay) message(speaker, text string) {
	var style ansi.Style
	switch speaker {
	case speakerUser:
		style, text = Bold, "› "+text
	case speakerEarlier:
		style, text = Faint, "Earlier answer: "+text
	}
	rows := []string{""}
	for _, row := range wrap(text, d.room()-1) {
		rows = append(rows, d.paint(style, row))
	}
	d.put(append(rows, "")...)
}

// started has nothing to do: a step is among the live rows until it ends.
func (*terminalDisplay) started(*step) {}

func (d *terminalDisplay) finished(s *step, o outcome) {
	mark, note := d.paint(green, "✓"), shortDuration(o.took)
	switch {
	case o.unfinished != "":
		mark, note = d.paint(yellow, "■"), o.unfinished+" · "+note
	case o.failed && o.exit != nil:
		mark, note = d.paint(Red, "✗"), fmt.Sprintf("exit %d · %s", *o.exit, note)
	case o.failed:
		mark = d.paint(Red, "✗")
	case o.session != 0:
		mark, note = d.paint(yellow, "…"), fmt.Sprintf("goes on as session %d · %s", o.session, note)
	case o.exit == nil && o.took < frameTime:
		note = ""
	}
	width := d.room()
	// A command is shown whole: what does not fit beside the note goes below.
	title := expandTabs(s.title[0])
	head := ansi.Truncate(title, titleRoom(note, width), "")
	rows := []string{d.titleRow(mark, head, note, width)}
	add := func(style ansi.Style, prefix, line string) {
		rows = append(rows, d.paint(style, ansi.Truncate(prefix+expandTabs(line), width, "…")))
	}
	for _, line := range append([]string{strings.TrimPrefix(title, head)}, s.title[1:]...) {
		for row := range strings.Lines(ansi.Hardwrap(expandTabs(line), width-len("    "), true)) {
			add(Bold, "    ", strings.TrimSuffix(row, "\n"))
		}
	}
	for _, line := range o.output {
		if leftOut.MatchString(line) { // its path is of use only whole
			rows = append(rows, d.paint(Faint, "  │ "+line))
		} else {
			add(Faint, "  │ ", line)
		}
	}
	for _, line := range o.diff {
		add(DiffStyle(line), "    ", line)
	}
	for _, planned := range o.plan {
		switch planned.Status {
		case "completed":
			add(Faint, "    ✓ ", planned.Step)
		case "in_progress":
			add(cyan, "    ▸ ", planned.Step)
		default:
			add(nil, "    ○ ", planned.Step)
		}
	}
	d.put(rows...)
}

// titleRow cuts the title, not the note, to fit.
func (d *terminalDisplay) titleRow(mark, title, note string, width int) string {
	title = ansi.Truncate(expandTabs(title), titleRoom(note, width), "…")
	if note != "" {
		note = "  " + note
	}
	return ansi.Truncate(mark+" "+d.paint(Bold, title)+d.paint(Faint, note), width, "…")
}

func titleRoom(note string, width int) int {
	const markAndGaps = 4
	return max(width-markAndGaps-ansi.StringWidth(note), width/3)
}

// DiffStyle returns the style of a line of a unified diff.
func DiffStyle(line string) ansi.Style {
	switch {
	case strings.HasPrefix(line, "+++ "), strings.HasPrefix(line, "--- "):
		return Faint
	case strings.HasPrefix(line, "+"):
		return green
	case strings.HasPrefix(line, "-"):
		return Red
	case strings.HasPrefix(line, "@@"):
		return cyan
	}
	return nil
}

func draftRows(draft string, width int) []string {
	if draft = strings.TrimSpace(printable.Text(strings.ToValidUTF8(draft, ""))); draft == "" {
		return nil
	}
	return wrap(draft, width)
}

func wrap(text string, width int) []string {
	return strings.Split(ansi.Wrap(expandTabs(text), width, ""), "\n")
}

func expandTabs(text string) string { return strings.ReplaceAll(text, "\t", "    ") }
