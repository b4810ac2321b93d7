// Package markdown lays out a model's text for a terminal, as it arrives. Its rows are printable, but for its own styles.
package markdown

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"devgate/internal/printable"
)

// These bound what is parsed at once, and with it the cells of a table. A longer block or line is shown in parts.
const (
	maxBlock      = 8 << 10
	maxBlockLines = 200
)

// Stream is one message. An empty row stands for a gap, and gaps that meet count as one.
type Stream struct {
	Width  int
	Colour bool

	// block has the whole lines that what follows may yet change, and line the start of the next.
	block, line string
	// fence is the one that opened the code which the stream is in.
	fence string
}

// Write takes more of the text, and returns the rows that nothing can change any more.
func (s *Stream) Write(text string) (rows []string) {
	for s.line += text; ; {
		n := strings.IndexByte(s.line[:min(len(s.line), maxBlock)], '\n') + 1
		if n == 0 && len(s.line) <= maxBlock {
			return rows
		}
		if n == 0 {
			for n = maxBlock; n > maxBlock-utf8.UTFMax && !utf8.RuneStart(s.line[n]); {
				n--
			}
		}
		rows = append(rows, s.take(s.line[:n])...)
		s.line = s.line[n:]
	}
}

// Rest returns the other rows, as they are if the text ends here.
func (s *Stream) Rest() []string {
	ended := *s
	var rows []string
	if line := strings.ToValidUTF8(s.line, ""); line != "" {
		rows = ended.take(line)
	}
	return append(rows, ended.settle()...)
}

var opening = regexp.MustCompile("^(?:(```+)[^`]*$|(~~~+))")

func (s *Stream) take(line string) (rows []string) {
	line = strings.TrimSuffix(printable.Text(line), "\n")
	if s.fence != "" {
		if bare := strings.TrimSpace(line); strings.HasPrefix(bare, s.fence) && strings.Trim(bare, s.fence[:1]) == "" && !strings.HasPrefix(line, "    ") {
			s.fence = ""
			return []string{""}
		}
		return []string{renderer{colour: s.Colour}.code(line)}
	}
	if found := opening.FindStringSubmatch(line); found != nil {
		s.fence = found[1] + found[2]
		return append(s.settle(), "")
	}
	// After a blank line, only one that is indented can belong to the block before.
	apart := strings.HasSuffix(s.block, "\n\n") && line != "" && line[0] != ' ' && line[0] != '\t'
	if apart || len(s.block) > maxBlock || strings.Count(s.block, "\n") >= maxBlockLines {
		rows = append(s.settle(), "")
	}
	s.block += line + "\n"
	return rows
}

func (s *Stream) settle() []string {
	source := []byte(s.block)
	s.block = ""
	return render(source, s.Width, s.Colour)
}
