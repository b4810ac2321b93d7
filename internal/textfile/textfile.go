// Package textfile reads text files as editors and shells on any system save them.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// Read returns a file's text as Decode gives it, and refuses a file of more than limitMiB.
// Its errors leave out the path, which the caller names.
func Read(path string, limitMiB int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", withoutPath(err)
	}
	defer func() { _ = file.Close() }()
	limit := int64(limitMiB) << 20
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return "", withoutPath(err)
	}
	if int64(len(data)) > limit {
		return "", fmt.Errorf("it is larger than the limit of %d MiB", limitMiB)
	}
	return Decode(data), nil
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Decode turns UTF-8, UTF-16 or UTF-32 into UTF-8 with LF line ends and no byte-order marks.
// Lines keep their numbers. Bytes of any other encoding pass through, for the caller to judge.
func Decode(data []byte) string {
	if wide := wideEncoding(data); wide != nil {
		if decoded, err := wide.NewDecoder().Bytes(data); err == nil {
			data = decoded
		}
	}
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	// Beside LF a lone CR ends no line: it could hide a second line from the person who reads the file.
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	// Joining files leaves their marks in the middle, and DOS tools end a file with Ctrl-Z.
	text = strings.ReplaceAll(strings.TrimLeft(text, "\ufeff"), "\n\ufeff", "\n")
	return strings.TrimSuffix(text, "\x1a")
}

func wideEncoding(data []byte) encoding.Encoding {
	starts := func(mark string) bool { return bytes.HasPrefix(data, []byte(mark)) }
	switch {
	case starts("\xff\xfe\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case starts("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case starts("\xff\xfe"), len(data) >= 2 && data[0] != 0 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case starts("\xfe\xff"), len(data) >= 2 && data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return nil
}

// CurlyQuotes are the marks that word processors and chat programs put in place of " and '.
const CurlyQuotes = "“”„‘’‚«»"

// OddSpaces are characters that come with pasted text and look like a space, or like nothing.
const OddSpaces = "\u00a0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"
