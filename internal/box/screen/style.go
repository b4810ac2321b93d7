package screen

import (
	"strconv"

	"github.com/charmbracelet/x/ansi"
)

// color is 0 for the default, or a kind plus a value. The kind is kept because terminals tell them apart.
type color uint32

const (
	named   color = (iota + 1) << 24 // the value is the SGR parameter
	indexed                          // of 256
	rgb
	colorValue color = 1<<24 - 1
)

type style struct {
	foreground, background, underlineColor color
	// attributes has bit n set for SGR n, from 1 to 9, underline aside.
	attributes uint16
	underline  uint8 // as in SGR 4:n
	overline   bool
}

// apply performs SGR.
func (s *style) apply(params ansi.Params) {
	if len(params) == 0 {
		*s = style{}
	}
	for len(params) > 0 {
		// A parameter's own arguments follow it after colons, or, for colors, after semicolons.
		end := 1
		for end < len(params) && params[end-1].HasMore() {
			end++
		}
		switch n := params[0].Param(0); n {
		case 38:
			s.foreground, end = readColor(params, end)
		case 48:
			s.background, end = readColor(params, end)
		case 58:
			s.underlineColor, end = readColor(params, end)
		case 4:
			if s.underline = 1; end > 1 {
				s.underline = uint8(min(params[1].Param(0), 5))
			}
		default:
			s.set(n)
		}
		params = params[end:]
	}
}

func (s *style) set(n int) {
	switch {
	case n == 0:
		*s = style{}
	case n <= 9:
		s.attributes |= 1 << n
	case n == 21:
		s.underline = 2
	case n == 22:
		s.attributes &^= 1<<1 | 1<<2
	case n == 24:
		s.underline = 0
	case n == 25:
		s.attributes &^= 1<<5 | 1<<6
	case n == 23, n >= 27 && n <= 29:
		s.attributes &^= 1 << (n - 20)
	case n >= 30 && n <= 37, n >= 90 && n <= 97:
		s.foreground = named | color(n)
	case n >= 40 && n <= 47, n >= 100 && n <= 107:
		s.background = named | color(n)
	case n == 39:
		s.foreground = 0
	case n == 49:
		s.background = 0
	case n == 59:
		s.underlineColor = 0
	case n == 53, n == 55:
		s.overline = n == 53
	}
}

// readColor reads SGR 38, 48 or 58, of which colons join the first joined parameters. It returns how many it took.
func readColor(params ansi.Params, joined int) (color, int) {
	at := func(i int) color { return color(param(params, i, 0) & 0xff) }
	took := func(n int) int {
		if joined > 1 {
			return joined
		}
		return min(n, len(params))
	}
	switch at(1) {
	case 5:
		return indexed | at(2), took(3)
	case 2:
		red := 2
		if joined > 5 { // a color space comes first
			red++
		}
		return rgb | at(red)<<16 | at(red+1)<<8 | at(red+2), took(5)
	}
	return 0, took(2)
}

// appendTo adds the sequence that sets this style, whatever the style was.
func (s style) appendTo(out []byte) []byte {
	out = append(out, "\x1b[0"...)
	for n := range byte(10) {
		if s.attributes&(1<<n) != 0 {
			out = append(out, ';', '0'+n)
		}
	}
	if s.underline == 1 {
		out = append(out, ";4"...)
	} else if s.underline > 1 {
		out = append(out, ';', '4', ':', '0'+s.underline)
	}
	if s.overline {
		out = append(out, ";53"...)
	}
	out = s.foreground.appendTo(out, 38)
	out = s.background.appendTo(out, 48)
	return append(s.underlineColor.appendTo(out, 58), 'm')
}

func (c color) appendTo(out []byte, introducer color) []byte {
	switch value := c & colorValue; c - value {
	case named:
		return appendParams(out, value)
	case indexed:
		return appendParams(out, introducer, 5, value)
	case rgb:
		return appendParams(out, introducer, 2, value>>16, value>>8&0xff, value&0xff)
	}
	return out
}

func appendParams(out []byte, values ...color) []byte {
	for _, value := range values {
		out = strconv.AppendUint(append(out, ';'), uint64(value), 10)
	}
	return out
}
