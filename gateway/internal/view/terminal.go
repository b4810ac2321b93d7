package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"

	"devgate/devbox"
)

const (
	frameTime = 100 * time.Millisecond
	// settleTime keeps the answer, on stdout, behind the last of stderr: OpenSSH's client writes stdout first when
	// it holds both.
	settleTime = 50 * time.Millisecond
)

// terminalDisplay shows progress as rows that stay, and below them live rows that it redraws. The cursor rests above
// the live rows or in the first, so erasing from there is right however a resize has wrapped them. Unless there is a
// prompt, no mode stays set between writes, so a lost connection leaves the terminal usable.
type terminalDisplay struct {
	w      io.Writer
	colour bool
	// stop ends the animation, and waits for that.
	stop func()
	// by is whose events are shown, and lastBy whose rows were last. They belong to the goroutine that shows events.
	by, lastBy subagent

	mu            sync.Mutex
	columns, rows int
	now           Activity
	// unsettled is the end of a message that is shown as Markdown.
	unsettled []string
	input     Prompt
	// These are as on the screen.
	live   []string
	cursor cursor
	// gap is a blank row that is yet to be written; until then the cursor's row stands for it.
	gap, ended bool
}

func newTerminalDisplay(w io.Writer, terminal *Terminal, env []string) *terminalDisplay {
	d := &terminalDisplay{w: w}
	d.colour = !slices.ContainsFunc(env, func(v string) bool { return strings.HasPrefix(v, "NO_COLOR=") && v != "NO_COLOR=" })
	d.resize(terminal.PTY.Window)
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		d.animate(terminal.Resized, stop)
	}()
	d.stop = sync.OnceFunc(func() {
		close(stop)
		<-stopped
		d.change(func() { d.ended = true })
		d.keep()
		time.Sleep(settleTime)
	})
	return d
}

func (d *terminalDisplay) Close() { d.stop() }

func (d *terminalDisplay) animate(resized <-chan devbox.Window, stop <-chan struct{}) {
	frames := time.NewTicker(frameTime)
	defer frames.Stop()
	for {
		select {
		case <-stop:
			return
		case window := <-resized:
			d.change(func() { d.resize(window) })
		case <-frames.C:
		}
		d.keep()
	}
}

func (d *terminalDisplay) change(edit func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit()
}

// resize takes 0, which a client without a terminal of its own sends, for the usual size.
func (d *terminalDisplay) resize(window devbox.Window) {
	const fewestColumns = 10
	d.columns, d.rows = max(int(cmp.Or(window.Columns, 80)), fewestColumns), int(cmp.Or(window.Rows, 24))
}

func (d *terminalDisplay) width() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.columns
}

func (d *terminalDisplay) height() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rows
}

func (d *terminalDisplay) Activity(now Activity) { d.change(func() { d.now = now }) }

// eraseBelow starts in the second column, because tmux moves the screen to the scrollback if it is erased from its corner.
const eraseBelow = "\r " + ansi.EraseScreenBelow + "\r" + ansi.EraseLineRight

// keep adds rows that stay, and redraws the live ones, in one write.
func (d *terminalDisplay) keep(rows ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var out strings.Builder
	for _, row := range rows {
		if row != "" && d.gap {
			out.WriteString("\n")
		}
		if d.gap = row == ""; !d.gap {
			out.WriteString(row + "\n")
		}
	}
	var live []string
	var at cursor
	if !d.ended && !d.now.Began.IsZero() && !d.input.Alone {
		live = d.liveRows(time.Now())
	}
	if !d.ended && d.input.Label != "" {
		live, at = d.withPrompt(live)
	}
	if out.Len() == 0 && slices.Equal(live, d.live) && at == d.cursor {
		return
	}
	if len(live) > 0 {
		// Without wrapping, the count of rows holds also if the terminal is narrower than we know yet.
		out.WriteString(ansi.ResetModeAutoWrap + "\n" + strings.Join(live, "\n") + ansi.SetModeAutoWrap + "\r" + ansi.CursorUp(len(live)))
	}
	erase := ""
	if len(d.live) > 0 {
		erase = d.cursor.leave(d.columns) + eraseBelow
	}
	_, _ = io.WriteString(d.w, erase+out.String()+at.enter(d.cursor))
	d.live, d.cursor = live, at
}

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// liveRows are the end of the model's text, the steps that run, and the totals. They take at most half the screen.
func (d *terminalDisplay) liveRows(now time.Time) []string {
	room, width := max(d.rows/2-1, 0), d.columns-1
	mark := d.paint(cyan, string(spinner[now.UnixMilli()/frameTime.Milliseconds()%int64(len(spinner))]))
	var rows []string
	for _, s := range d.now.running[:min(len(d.now.running), room)] {
		title := s.title[0]
		if s.by.name != "" {
			title = s.by.name + ": " + title
		}
		rows = append(rows, d.titleRow(mark, title, shortDuration(now.Sub(s.began)), width))
	}
	if text := append(draftRows(d.now.draft, width), d.unsettled...); len(text) > 0 && room-len(rows) > 1 {
		rows = slices.Concat(text[max(0, len(text)-(room-len(rows)-1)):], []string{""}, rows)
	}

	totals := []string{max(now.Sub(d.now.Began), 0).Truncate(time.Second).String()}
	if hidden := len(d.now.running) - room; hidden > 0 {
		totals = slices.Insert(totals, 0, fmt.Sprintf("%d more running", hidden))
	}
	if u := d.now.usage; u.Input > 0 {
		totals = append(totals, fmt.Sprintf("%d tokens in, %d out", u.Input, u.Output))
	}
	if d.now.cost != 0 {
		totals = append(totals, costText(d.now.cost))
	}
	status := "  "
	if d.now.asking {
		status = d.paint(yellow, "?") + " Waiting for approval  "
	} else if len(d.now.running) == 0 {
		status = mark + " Thinking  "
	}
	return append(rows, ansi.Truncate(status+d.paint(Faint, strings.Join(totals, " · ")), width, "…"))
}
