package model

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

type kind int

const (
	refused     kind = iota // an HTTP status
	failed                  // an error within a response of status 200
	unreachable             // no response
	cut                     // a response that ends early
	stalled                 // silence for the idle timeout
	garbled                 // an event that cannot be decoded
	foreign                 // a response that is not from this API
	oversized
	unsendable
)

// failure is why an attempt failed. Its text is the endpoint's, so it leaves the package only through describe.
type failure struct {
	kind   kind
	status int
	text   string
	// words holds all of the endpoint's error in lower case, its code and parameter included.
	words      string
	retryAfter time.Duration
	err        error
}

func (f *failure) Error() string { return "the model request failed" }

func asFailure(ctx context.Context, err error, otherwise kind) *failure {
	for _, cause := range []error{err, context.Cause(ctx)} {
		if f, ok := errors.AsType[*failure](cause); ok {
			return f
		}
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return &failure{kind: otherwise, text: err.Error(), err: err}
}

func refusal(status int, header http.Header, body []byte) *failure {
	f := reported(body)
	f.kind, f.status = refused, status
	f.retryAfter = cmp.Or(retryAfter(header), f.retryAfter)
	return f
}

var tryAgainIn = regexp.MustCompile(`try again in ((?:[0-9.]+(?:ms|s|m|h))+)`)

// reported reads an error in any of the shapes that endpoints give it.
func reported(body []byte) *failure {
	f := &failure{kind: failed}
	body = body[:min(len(body), maxErrorBytes)]
	var value any
	if json.Unmarshal(body, &value) != nil {
		if text := strings.TrimSpace(string(body)); !strings.HasPrefix(text, "<") {
			f.text, f.words = text, strings.ToLower(text)
		}
		return f
	}
	if list, ok := value.([]any); ok && len(list) > 0 { // Gemini
		value = list[0]
	}
	fields, _ := value.(object)
	if inner, ok := fields["error"].(object); ok {
		fields = inner
	}
	f.text, _ = value.(string)
	for _, key := range []string{"message", "error", "detail"} {
		switch text := fields[key].(type) {
		case nil:
		case string:
			f.text = cmp.Or(f.text, text)
		default:
			encoded, _ := json.Marshal(text) // It was just decoded.
			f.text = cmp.Or(f.text, string(encoded))
		}
	}
	code, _ := fields["code"].(string)
	kind, _ := fields["type"].(string)
	param, _ := fields["param"].(string)
	f.words = strings.ToLower(f.text + " " + code + " " + kind + " '" + param + "'")
	f.text = cmp.Or(f.text, code)
	if status, ok := fields["code"].(float64); ok && status >= 400 && status < 600 {
		f.status = int(status)
	}
	// A stream has no header left to say this in.
	if match := tryAgainIn.FindStringSubmatch(f.words); match != nil {
		f.retryAfter, _ = time.ParseDuration(match[1])
	}
	return f
}

func retryAfter(header http.Header) time.Duration {
	const longest = 365 * 24 * time.Hour // Keeps the product in range.
	if ms, err := strconv.ParseFloat(header.Get("Retry-After-Ms"), 64); err == nil && ms > 0 {
		return time.Duration(min(ms*float64(time.Millisecond), float64(longest)))
	}
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds*float64(time.Second), float64(longest)))
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}

func (f *failure) says(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(f.words, phrase) })
}

// refuses reports whether the request was turned down as invalid, with one of the phrases.
func (f *failure) refuses(phrases ...string) bool {
	invalid := f.status == http.StatusBadRequest || f.status == http.StatusUnprocessableEntity
	return f.kind == refused && invalid && !f.overflows() && f.says(phrases...)
}

func (f *failure) overflows() bool {
	return f.status == http.StatusRequestEntityTooLarge || f.status != http.StatusTooManyRequests && f.says(
		"context_length_exceeded", "maximum context length", "exceed_context_size", "exceeds the available context size",
		"context size has been exceeded", "exceeds the context window", "context window exceeded", "exceeds the context length",
		"prompt is too long", "input is too long", "maximum prompt length", "maximum model length",
		"exceeds the maximum number of tokens", "range of input length", "exceeded model token limit",
		"reduce the length of the messages")
}

func (f *failure) outOfCredit() bool {
	return f.status == http.StatusPaymentRequired || f.says("insufficient_quota")
}

// mayPass reports whether the same request may succeed if it is sent again.
func (f *failure) mayPass() bool {
	switch f.kind {
	case refused, failed:
		if f.overflows() || f.outOfCredit() {
			return false
		}
		if f.status == 0 {
			return !f.says("invalid_request", "invalid_prompt")
		}
		return f.status == http.StatusRequestTimeout || f.status == http.StatusConflict ||
			f.status == http.StatusTooManyRequests || f.status >= 500 && f.status != http.StatusNotImplemented
	case unreachable:
		dns, isDNS := errors.AsType[*net.DNSError](f.err)
		return !f.untrusted() && !errors.Is(f.err, http.ErrSchemeMismatch) && (!isDNS || !dns.IsNotFound)
	case cut, stalled, garbled:
		return true
	}
	return false
}

func (f *failure) untrusted() bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](f.err)
	return ok
}
