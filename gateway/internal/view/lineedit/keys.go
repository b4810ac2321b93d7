// Package lineedit turns the bytes of a terminal's keyboard into keys, and those into text of many lines.
// It does no input or output of its own.
package lineedit

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

// Key is a key, a run of typed text, a paste, or a reply of the terminal's.
type Key struct {
	Kind Kind
	// Text is that of Typed and Pasted, and is valid UTF-8.
	Text string
}

// Kind is what a key stands for.
type Kind int

// The kinds of key.
const (
	Unknown Kind = iota
	Typed
	Pasted
	// PastedTooMuch is a paste over the decoder's limit, which was dropped.
	PastedTooMuch
	// Ready is the terminal's reply to Probe.
	Ready
	Enter
	Interrupt
	// EndOrDelete is Ctrl-D.
	EndOrDelete
	ClearScreen
	newLine
	tab
	left
	right
	up
	down
	wordLeft
	wordRight
	home
	end
	backspace
	deleteNext
	cutWordLeft
	cutFieldLeft
	cutWordRight
	cutToStart
	cutToEnd
	yank
)

// Probe has a terminal send Ready, once it has shown all that came before.
const Probe = "\x1b[5n"

const (
	escape      = 0x1b
	ready       = "\x1b[0n"
	pasteStart  = "\x1b[200~"
	pasteEnd    = "\x1b[201~"
	maxSequence = 64
)

var kinds = map[string]Kind{
	ready: Ready, "\r": Enter, "\x03": Interrupt, "\x04": EndOrDelete, "\x0c": ClearScreen, "\t": tab,
	"\n": newLine, "\x1b\r": newLine, "\x1b[13;2u": newLine, "\x1b[27;2;13~": newLine,
	"\x02": left, "\x1b[D": left, "\x1bOD": left, "\x06": right, "\x1b[C": right, "\x1bOC": right,
	"\x10": up, "\x1b[A": up, "\x1bOA": up, "\x0e": down, "\x1b[B": down, "\x1bOB": down,
	"\x1bb": wordLeft, "\x1b[1;5D": wordLeft, "\x1b[1;3D": wordLeft, "\x1bf": wordRight, "\x1b[1;5C": wordRight, "\x1b[1;3C": wordRight,
	"\x01": home, "\x1b[H": home, "\x1bOH": home, "\x1b[1~": home, "\x1b[7~": home,
	"\x05": end, "\x1b[F": end, "\x1bOF": end, "\x1b[4~": end, "\x1b[8~": end,
	"\x7f": backspace, "\b": backspace, "\x1b[3~": deleteNext,
	"\x17": cutFieldLeft, "\x1b\x7f": cutWordLeft, "\x1bd": cutWordRight, "\x15": cutToStart, "\x0b": cutToEnd, "\x19": yank,
}

// Decoder finds the keys in a stream, however that is cut into pieces.
type Decoder struct {
	// Limit is the most bytes of a paste.
	Limit int

	held             []byte
	pasting, tooMuch bool
}

// Decode returns the keys that data completes.
func (d *Decoder) Decode(data []byte) []Key {
	// An escape that came alone was the key of that name, and is not to swallow the next.
	if !d.pasting && len(d.held) == 1 && d.held[0] == escape && len(data) > 0 && data[0] != '[' {
		d.held = nil
	}
	searched := max(len(d.held)-len(pasteEnd), 0)
	d.held = append(d.held, data...)
	var keys []Key
	for ; len(d.held) > 0; searched = 0 {
		if d.pasting {
			pasted := d.paste(searched)
			if pasted == nil {
				break
			}
			keys = append(keys, pasted...)
			continue
		}
		n := keyLength(d.held)
		if n == 0 {
			break
		}
		text := string(d.held[:n])
		switch d.held = d.held[n:]; {
		case text == pasteStart:
			d.pasting = true
		case isControl(text[0]):
			keys = append(keys, Key{Kind: kinds[text]})
		default:
			keys = append(keys, Key{Typed, strings.ToValidUTF8(text, "\ufffd")})
		}
	}
	return keys
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n", ready, "")

// paste returns nil until the end of the paste has come. That is not among the first searched bytes.
func (d *Decoder) paste(searched int) []Key {
	n := bytes.Index(d.held[searched:], []byte(pasteEnd))
	if n < 0 {
		if len(d.held) > d.Limit+len(pasteEnd) {
			d.tooMuch, d.held = true, bytes.Clone(d.held[len(d.held)-len(pasteEnd):])
		}
		return nil
	}
	text := string(d.held[:searched+n])
	keys := []Key{{Pasted, strings.ToValidUTF8(lineEnds.Replace(text), "\ufffd")}}
	if d.tooMuch || len(text) > d.Limit {
		keys[0] = Key{Kind: PastedTooMuch}
	}
	for range strings.Count(text, ready) { // a terminal may reply in the middle of a paste
		keys = append(keys, Key{Kind: Ready})
	}
	d.held, d.pasting, d.tooMuch = bytes.Clone(d.held[len(text)+len(pasteEnd):]), false, false
	return keys
}

func isControl(b byte) bool { return b < ' ' || b == 0x7f }

// keyLength returns the length of the first key, or 0 if more is to come.
func keyLength(data []byte) int {
	switch {
	case !isControl(data[0]):
		n := 0
		for n < len(data) && !isControl(data[n]) && utf8.FullRune(data[n:]) {
			_, size := utf8.DecodeRune(data[n:])
			n += size
		}
		return n
	case data[0] != escape:
		return 1
	case len(data) == 1:
		return 0
	case data[1] == escape || data[1] == 0x03 || data[1] >= utf8.RuneSelf:
		return 1
	case data[1] != '[' && data[1] != 'O':
		return 2
	}
	for n := 2; n < len(data); n++ {
		switch {
		case isControl(data[n]) || data[n] >= utf8.RuneSelf || n == maxSequence:
			return n
		case data[n] >= '@':
			return n + 1
		}
	}
	return 0
}
