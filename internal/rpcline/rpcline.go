// Package rpcline reads JSON-RPC that comes one message a line, and goes on after a line that is too long.
package rpcline

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"

	"devgate/internal/config"
)

// TooLongError stands for a line that was skipped.
type TooLongError struct {
	Limit config.Size
	// ID is the message's, if it was near either end, so that its sender need not wait for an answer in vain.
	ID json.RawMessage
}

func (e *TooLongError) Error() string { return "a message is over the limit of " + e.Limit.String() }

// Reader splits its input into lines.
type Reader struct {
	in    *bufio.Reader
	limit int
}

// NewReader returns a reader of lines of up to limit bytes.
func NewReader(in io.Reader, limit int) *Reader { return &Reader{bufio.NewReader(in), limit} }

// Next returns the next line that is not blank. It can be called again after a *TooLongError.
func (r *Reader) Next() ([]byte, error) {
	var line []byte
	for {
		piece, err := r.in.ReadSlice('\n')
		line = append(line, piece...)
		more := errors.Is(err, bufio.ErrBufferFull)
		switch {
		case len(bytes.TrimSuffix(line, []byte("\n"))) > r.limit:
			return nil, r.skip(line, more)
		case more:
		case len(bytes.TrimSpace(line)) > 0:
			return bytes.TrimSpace(line), nil
		case err != nil:
			return nil, err
		default:
			line = line[:0]
		}
	}
}

const (
	idPattern    = `"id"\s*:\s*(0|-?[1-9]\d*|"[\w.:-]*")\s*`
	plainPattern = `\s*"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*`
)

var (
	leadingID  = regexp.MustCompile(`^\s*\{(?:` + plainPattern + `,)*\s*` + idPattern + `,`)
	trailingID = regexp.MustCompile(`,\s*` + idPattern + `(?:,` + plainPattern + `)*\}\s*$`)
)

// skip drops the rest of a line that began with start.
func (r *Reader) skip(start []byte, more bool) error {
	const end = 256
	head, tail := bytes.Clone(start[:min(len(start), end)]), bytes.Clone(start[max(len(start)-end, 0):])
	for more {
		piece, err := r.in.ReadSlice('\n')
		tail, more = append(tail[max(len(tail)-end, 0):], piece...), errors.Is(err, bufio.ErrBufferFull)
	}
	skipped := &TooLongError{Limit: config.Size(r.limit)}
	if match := leadingID.FindSubmatch(head); match != nil {
		skipped.ID = match[1]
	} else if match := trailingID.FindSubmatch(tail); match != nil {
		skipped.ID = match[1]
	}
	return skipped
}
