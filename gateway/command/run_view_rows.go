package command

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"devgate/internal/printable"
)

// The terminal's own palette suits both light and dark backgrounds.
var (
	bold   = ansi.Style{}.Bold()
	faint  = ansi.Style{}.Faint()
	red    = ansi.Style{}.ForegroundColor(ansi.Red)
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

func (d *terminalDisplay) notice(text string) {
	rows := wrap("devgate: "+text, d.width())
	for i, row := range rows {
		rows[i] = d.paint(faint, row)
	}
	d.keep(rows...)
}

func (d *terminalDisplay) summary(text string) {
	d.change(func() { d.ended = true })
	d.keep("", d.paint(faint, strings.ToUpper(text[:1])+text[1:])+"\n")
}

func (d *terminalDisplay) message(speaker, text string) {
	var style ansi.Style
	switch speaker {
	case speakerUser:
		style, text = bold, "› "+text
	case speakerEarlier:
		style, text = faint, "Earlier answer: "+text
	}
	rows := []string{""}
	for _, row := range wrap(text, d.width()-1) {
		rows = append(rows, d.paint(style, row))
	}
	d.keep(append(rows, "")...)
}

// started has nothing to do: a step is among the live rows until it ends.
func (*terminalDisplay) started(*step) {}

func (d *terminalDisplay) finished(s *step, o outcome) {
	mark, note := d.paint(green, "✓"), shortDuration(o.took)
	switch {
	case o.failed && o.exit != nil:
		mark, note = d.paint(red, "✗"), fmt.Sprintf("exit %d · %s", *o.exit, note)
	case o.failed:
		mark = d.paint(red, "✗")
	case o.session != 0:
		mark, note = d.paint(yellow, "…"), fmt.Sprintf("goes on as session %d · %s", o.session, note)
	case o.exit == nil && o.took < frameTime:
		note = ""
	}
	width := d.width()
	// A command is shown whole: what does not fit beside the note goes below.
	title := expandTabs(s.title[0])
	head := ansi.Truncate(title, titleRoom(note, width), "")
	rows := []string{d.titleRow(mark, head, note, width)}
	add := func(style ansi.Style, prefix, line string) {
		rows = append(rows, d.paint(style, ansi.Truncate(prefix+expandTabs(line), width, "…")))
	}
	for _, line := range append([]string{strings.TrimPrefix(title, head)}, s.title[1:]...) {
		for row := range strings.Lines(ansi.Hardwrap(expandTabs(line), width-len("    "), true)) {
			add(bold, "    ", strings.TrimSuffix(row, "\n"))
		}
	}
	for _, line := range o.output {
		add(faint, "  │ ", line)
	}
	for _, line := range o.diff {
		add(diffStyle(line), "    ", line)
	}
	for _, planned := range o.plan {
		switch planned.Status {
		case "completed":
			add(faint, "    ✓ ", planned.Step)
		case "in_progress":
			add(cyan, "    ▸ ", planned.Step)
		default:
			add(nil, "    ○ ", planned.Step)
		}
	}
	d.keep(rows...)
}

// titleRow cuts the title, not the note, to fit.
func (d *terminalDisplay) titleRow(mark, title, note string, width int) string {
	title = ansi.Truncate(expandTabs(title), titleRoom(note, width), "…")
	if note != "" {
		note = "  " + note
	}
	return ansi.Truncate(mark+" "+d.paint(bold, title)+d.paint(faint, note), width, "…")
}

func titleRoom(note string, width int) int {
	const markAndGaps = 4
	return max(width-markAndGaps-ansi.StringWidth(note), width/3)
}

func diffStyle(line string) ansi.Style {
	switch {
	case strings.HasPrefix(line, "+++ "), strings.HasPrefix(line, "--- "):
		return faint
	case strings.HasPrefix(line, "+"):
		return green
	case strings.HasPrefix(line, "-"):
		return red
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
