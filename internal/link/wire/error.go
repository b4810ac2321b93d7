package wire

import (
	"errors"
	"io/fs"

	"devgate/internal/printable"
)

// ErrLinkLost means that the guest gave no answer, so whatever was asked of it may or may not have happened.
var ErrLinkLost = errors.New("the link to the box was lost")

// ErrNoAnswer means that the guest kept the link and let a request's time run out.
var ErrNoAnswer = errors.New("the box does not answer; `box stop` restarts it")

// Error is a failure that the guest reports. errors.Is matches it with the errors in codes.
type Error struct {
	Code    string
	Message string
}

var codes = map[string]error{
	"not_found":   fs.ErrNotExist,
	"permission":  fs.ErrPermission,
	"exists":      fs.ErrExist,
	"unsupported": errors.ErrUnsupported,
}

const maxErrorText = 2000

// Error returns the message, cut and cleaned, since the guest is not trusted.
func (e *Error) Error() string {
	return printable.Line(e.Message[:min(len(e.Message), maxErrorText)])
}

// Is reports whether the guest's error was of target's kind.
func (e *Error) Is(target error) bool { return codes[e.Code] == target }

// NotFound returns an error with this message that matches fs.ErrNotExist.
func NotFound(message string) error { return &Error{Code: "not_found", Message: message} }

// Exists returns an error with this message that matches fs.ErrExist.
func Exists(message string) error { return &Error{Code: "exists", Message: message} }

func toError(err error) *Error {
	for code, kind := range codes {
		if errors.Is(err, kind) {
			return &Error{Code: code, Message: err.Error()}
		}
	}
	return &Error{Message: err.Error()}
}
