package config

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes. It is a pflag.Value.
type Size int64

// Duration is a length of time. It is a pflag.Value.
type Duration time.Duration

// unit is a multiple of the base unit, with its spellings. The first is the one that is printed.
type unit struct {
	factor int64
	names  string
}

// Sizes count in 1024s however they are spelled, as Docker's do.
var sizeUnits = []unit{
	{1 << 40, "TiB t tb ti tib"},
	{1 << 30, "GiB g gb gi gib"},
	{1 << 20, "MiB m mb mi mib"},
	{1 << 10, "KiB k kb ki kib"},
	{1, "B b byte bytes"},
}

var durationUnits = []unit{
	{int64(24 * time.Hour), "d day days"},
	{int64(7 * 24 * time.Hour), "w week weeks"}, // after days, so that it is read but never printed
	{int64(time.Hour), "h hr hrs hour hours"},
	{int64(time.Minute), "m min mins minute minutes"},
	{int64(time.Second), "s sec secs second seconds"},
	{int64(time.Millisecond), "ms"},
	{int64(time.Microsecond), "us µs"},
	{1, "ns"},
}

var quantity = regexp.MustCompile(`^(\d{1,30}(?:\.\d{1,30})?|\.\d{1,30}) *([a-zA-Zµ]*) *`)

// parseSize reads a size such as 512m, 2GB or 1.5GiB. A number alone counts bytes.
func parseSize(text string) (Size, error) {
	trimmed := strings.TrimSpace(text)
	if match := quantity.FindStringSubmatch(trimmed); match != nil && match[0] == trimmed {
		name := strings.ToLower(match[2])
		if name == "" && !strings.Contains(match[1], ".") {
			name = "b"
		}
		if bytes, ok := scale(match[1], name, sizeUnits); ok {
			if !bytes.IsInt64() {
				return 0, fmt.Errorf("%s is too large; a size is below 8388608TiB", quote(text))
			}
			return Size(bytes.Int64()), nil
		}
	}
	return 0, fmt.Errorf("%s is not a size; write one such as 512MiB or 1.5GiB", quote(text))
}

// parseDuration reads a duration such as 90s, 30m, 7d, 2w or 1d12h. Only 0 needs no unit.
func parseDuration(text string) (Duration, error) {
	rest := strings.TrimSpace(text)
	if rest == "0" {
		return 0, nil
	}
	if match := quantity.FindStringSubmatch(rest); match != nil && match[1] == rest {
		return 0, fmt.Errorf("%s has no unit; write %sm or %[2]ss", quote(text), rest)
	}
	malformed := fmt.Errorf("%s is not a duration; write one such as 90s, 30m, 12h, 7d or 2w", quote(text))
	total := new(big.Int)
	for {
		match := quantity.FindStringSubmatch(rest)
		if match == nil {
			return 0, malformed
		}
		if match[2] == "M" {
			return 0, fmt.Errorf("%s could mean minutes or months; write m for minutes, or count days with d", quote(text))
		}
		part, ok := scale(match[1], strings.ToLower(match[2]), durationUnits)
		if !ok {
			return 0, malformed
		}
		if !total.Add(total, part).IsInt64() {
			return 0, fmt.Errorf("%s is too long; a duration is at most 292 years", quote(text))
		}
		if rest = rest[len(match[0]):]; rest == "" {
			return Duration(total.Int64()), nil
		}
	}
}

// scale multiplies a decimal number by the named unit. It rounds up, since 0 often means "no limit".
func scale(number, name string, units []unit) (*big.Int, bool) {
	i := slices.IndexFunc(units, func(u unit) bool { return slices.Contains(strings.Fields(u.names), name) })
	value, ok := new(big.Rat).SetString(number)
	if i < 0 || !ok {
		return nil, false
	}
	value.Mul(value, new(big.Rat).SetInt64(units[i].factor))
	whole := new(big.Int).Quo(value.Num(), value.Denom())
	if !value.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	return whole, true
}

func (u unit) format(count int64) string {
	return strconv.FormatInt(count, 10) + strings.Fields(u.names)[0]
}

// String gives the size exactly, in the largest unit that divides it.
func (s Size) String() string {
	if s == 0 {
		return "0"
	}
	u := sizeUnits[slices.IndexFunc(sizeUnits, func(u unit) bool { return int64(s)%u.factor == 0 })]
	return u.format(int64(s) / u.factor)
}

// Set parses text as parseSize does.
func (s *Size) Set(text string) error {
	parsed, err := parseSize(text)
	if err == nil {
		*s = parsed
	}
	return err
}

// Type names the kind of value in a command's help.
func (*Size) Type() string { return "size" }

// String gives the duration exactly, such as 1d12h.
func (d Duration) String() string {
	if d == 0 {
		return "0"
	}
	if d < 0 {
		return time.Duration(d).String()
	}
	var text strings.Builder
	rest := int64(d)
	for _, u := range durationUnits {
		if rest >= u.factor {
			text.WriteString(u.format(rest / u.factor))
			rest %= u.factor
		}
	}
	return text.String()
}

// Set parses text as parseDuration does.
func (d *Duration) Set(text string) error {
	parsed, err := parseDuration(text)
	if err == nil {
		*d = parsed
	}
	return err
}

// Type names the kind of value in a command's help.
func (*Duration) Type() string { return "duration" }
