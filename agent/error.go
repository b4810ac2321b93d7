package agent

import (
	"errors"
	"fmt"

	"devgate/internal/store"
)

// Code says why a run did not start or did not complete. Users' scripts see codes, and stored events hold them.
type Code string

// The codes.
const (
	CodeUsage        Code = "usage"
	CodeNotFound     Code = "not_found"
	CodeNoModel      Code = "no_model"
	CodeBusy         Code = "busy"
	CodeWaiting      Code = "waiting"
	CodeQuota        Code = "quota"
	CodeModelFailed  Code = "model_failed"
	CodeBoxFailed    Code = "box_failed"
	CodeCheckFailed  Code = "check_failed"
	CodeSchemaFailed Code = "schema_failed"
	CodeRefused      Code = "refused"
	CodeMaxTurns     Code = "max_turns"
	CodeMaxTokens    Code = "max_tokens"
	CodeTimeout      Code = "timeout"
	CodeCancelled    Code = "cancelled"
	CodeInterrupted  Code = "interrupted"
	CodeFailed       Code = "failed"
)

// Error is why a run did not start or did not complete. Its message names the cause and the fix, and may quote a
// box or a model.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Status is the status of a run that ends with e, which may be nil.
func (e *Error) Status() Status {
	if e == nil {
		return Completed
	}
	switch e.Code {
	case CodeMaxTurns, CodeMaxTokens, CodeTimeout:
		return Limit
	case CodeWaiting:
		return Waiting
	case CodeCancelled:
		return Cancelled
	default:
		return Failed
	}
}

// IsRefusal tells whether err says that a run is in no state for what was asked of it.
func IsRefusal(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Code == CodeRefused
}

func errorf(code Code, format string, arguments ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, arguments...)}
}

var (
	errShutdown = errorf(CodeCancelled, "the gateway is shutting down; once it is back, `runs resume last` goes on")
	// errSuspended stops the work on a detached run and leaves all as it is, for the next gateway.
	errSuspended = errorf(CodeInterrupted, "the gateway is shutting down; the run goes on once it is back")
)

func storeFailure(err error) *Error {
	if errors.Is(err, store.ErrGone) {
		return errRemoved
	}
	return errorf(CodeFailed, "the gateway cannot use its record of runs: %v; its operator should check the state directory", err)
}
