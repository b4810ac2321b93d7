package keys

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strings"
)

// entries yields the keys of a file, and one refusal for each thing that was pasted in place of one.
func entries(text string) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		s := scanner{rest: text}
		strandedOptions := 0
		for s.rest != "" {
			line := s.next()
			if line == "" || line[0] == '#' {
				continue
			}
			number := s.line
			e := s.entry(line)
			e.line = number
			// A slip in a line's options must not pass for the removal of its key.
			if e.key == nil {
				e.key, _ = decodeKey(keyBlob.FindString(line))
			}
			// A line that wrapped after its options must not let the key in without them.
			if strandedOptions > 0 && e.err == nil {
				e.err = fmt.Errorf("the options on line %d seem to belong to this key; join the lines, or remove that one", strandedOptions)
			}
			strandedOptions = 0
			if startsWithOption(line) && !keyInLine.MatchString(line) && !errors.Is(e.err, errDamaged) {
				strandedOptions = number
			}
			if !yield(e) {
				return
			}
		}
	}
}

type scanner struct {
	rest string
	line int // the number of the line that next returned last
}

func (s *scanner) peek() string {
	line, _, _ := strings.Cut(s.rest, "\n")
	return strings.TrimSpace(line)
}

func (s *scanner) next() string {
	line := s.peek()
	_, s.rest, _ = strings.Cut(s.rest, "\n")
	s.line++
	return line
}

var (
	blockStart = regexp.MustCompile(`^-{4,5} ?BEGIN `)
	keyBlob    = regexp.MustCompile(`\bAAAA[A-Za-z0-9+/=]+`)
	base64Line = regexp.MustCompile(`^[A-Za-z0-9+/=]+(\s|$)`)
)

// entry reads the entry that starts with line, taking further lines if it has them.
func (s *scanner) entry(line string) entry {
	switch isBlock := blockStart.MatchString(line); {
	case isBlock && strings.Contains(line, "SSH2 PUBLIC KEY"):
		return parseRFC4716(s.block(line, "END "))
	case isBlock && strings.Contains(line, "PRIVATE KEY"):
		s.block(line, "END ")
		return entry{err: errors.New("this is a private key; remove it, treat it as exposed, and paste the .pub file of a new key")}
	case isBlock:
		s.block(line, "END ")
		return entry{err: errors.New("this PEM block is not an SSH public key; convert it with ssh-keygen -i -m PKCS8")}
	case strings.HasPrefix(line, "PuTTY-User-Key-File-"):
		s.block(line, "Private-MAC:")
		return entry{err: errors.New("this is a PuTTY private key; remove it, and paste the public key that PuTTYgen shows for authorized_keys")}
	}
	e := parseLine(line)
	if errors.Is(e.err, errDamaged) {
		for base64Line.MatchString(s.peek()) && !keyInLine.MatchString(s.peek()) && !startsWithOption(s.peek()) {
			s.next()
		}
	}
	return e
}

// block returns the lines between first and the one that starts with end. A block that was cut short ends
// before the next key, so that it takes no other down with it.
func (s *scanner) block(first, end string) []string {
	if strings.Contains(first, "-"+end) || strings.Contains(first, "- "+end) {
		return nil
	}
	var lines []string
	for s.rest != "" {
		line := s.peek()
		isHeader := strings.HasPrefix(line, "Comment:")
		if !isHeader && (keyInLine.MatchString(line) || blockStart.MatchString(line) || startsWithOption(line)) {
			break
		}
		s.next()
		if strings.HasPrefix(strings.TrimLeft(line, "- "), end) {
			break
		}
		lines = append(lines, line)
	}
	return lines
}

// parseRFC4716 reads the inside of the block that PuTTYgen's "Save public key" and ssh-keygen -e write.
func parseRFC4716(lines []string) (e entry) {
	var encoded, header strings.Builder
	for _, line := range lines {
		if header.Len() == 0 && !strings.Contains(line, ":") {
			encoded.WriteString(line)
			continue
		}
		part, continues := strings.CutSuffix(line, `\`)
		header.WriteString(part)
		if continues {
			continue
		}
		name, value, _ := strings.Cut(header.String(), ":")
		header.Reset()
		switch strings.ToLower(name) {
		case "comment":
			e.comment = strings.Trim(strings.TrimSpace(value), `"`)
		case "x-command":
			return entry{err: errors.New("the header x-command is not supported; the key works only without it")}
		}
	}
	e.key, e.err = decodeKey(encoded.String())
	return e
}
