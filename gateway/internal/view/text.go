package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"devgate/agent"
	"devgate/internal/printable"
)

// costText names no currency, since a model's price has none.
func costText(cost float64) string {
	if cost < 1 {
		return fmt.Sprintf("cost %.4f", cost)
	}
	return fmt.Sprintf("cost %.2f", cost)
}

func shortDuration(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("%.1fs", max(d, 0).Seconds())
	}
	return d.Round(time.Second).String()
}

var (
	colourCodes = regexp.MustCompile("\x1b\\[[0-9;:]*m")
	// overwritten matches all but the last state of a progress bar.
	overwritten = regexp.MustCompile(`(?m)^.*\r([^\r\n])`)
	// leftOut matches the line that stands for the middle of a command's output, where the model got only its ends.
	leftOut = regexp.MustCompile(`^\[\d+ bytes left out.*\]$`)
)

// excerpt returns the first and last lines of text, printable and of bounded length.
func excerpt(text string, head, tail int) []string {
	if text = strings.Trim(text, "\r\n"); text == "" {
		return nil
	}
	lines := strings.Split(text, "\n")
	if extra := len(lines) - head - tail; extra > 1 {
		gap := fmt.Sprintf("… %d more lines", extra)
		if i := slices.IndexFunc(lines[head:head+extra], leftOut.MatchString); i >= 0 {
			gap = lines[head+i]
		}
		lines = slices.Concat(lines[:head], []string{gap}, lines[len(lines)-tail:])
	}
	for i, line := range lines {
		lines[i] = clipLine(printable.Text(colourCodes.ReplaceAllString(line, "")))
	}
	return lines
}

func clipLine(line string) string {
	if short := fmt.Sprintf("%.*s", lineRunes, line); len(short) < len(line) {
		return short + "…"
	}
	return line
}

func approvalHeading(request agent.Event) string {
	return clipLine(reveal(fmt.Sprintf("Approval needed for %s (rule: %s)", request.Name, request.Text)))
}

func decisionText(decided agent.Event) string {
	title, _, _ := strings.Cut(decided.Title, "\n")
	switch title = clipLine(printable.Line(title)); {
	case !decided.Failed:
		return "approved: " + title
	case decided.Text == "":
		return "denied: " + title
	}
	return fmt.Sprintf("denied: %s (%s)", title, clipLine(printable.Line(decided.Text)))
}

// callLines shows the whole of a call's arguments, in their order and with any name that comes twice.
func callLines(arguments json.RawMessage) []string {
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return valueLines(arguments)
	}
	var lines []string
	for decoder.More() {
		var value json.RawMessage
		name, err := decoder.Token()
		if err != nil || decoder.Decode(&value) != nil {
			return valueLines(arguments)
		}
		label, text := reveal(fmt.Sprint(name))+":", valueLines(value)
		if len(text) == 1 {
			lines = append(lines, label+" "+text[0])
			continue
		}
		lines = append(lines, label)
		for _, line := range text {
			lines = append(lines, "  "+line)
		}
	}
	return lines
}

func valueLines(value json.RawMessage) []string {
	text := string(value)
	_ = json.Unmarshal(value, &text) // what is no string stays JSON
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = reveal(line)
	}
	return lines
}

// reveal writes out each character that shows as nothing, passes for a blank, or changes the direction of text.
func reveal(line string) string {
	const blankBraille = '\u2800'
	var out strings.Builder
	for _, r := range line {
		if r != '\t' && !unicode.IsPrint(r) || r == blankBraille ||
			unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector) {
			fmt.Fprintf(&out, "<%U>", r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
