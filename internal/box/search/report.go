// Package search finds files and lines for the agent. It runs in the box, in a process that ends with its reply.
package search

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"devgate/internal/link/match"
	"devgate/internal/printable"
)

const (
	// maxFound is the size at which a search ends.
	maxFound = 8 << 20
	// maxNamed bounds the files that a note names.
	maxNamed = 5
)

// report collects the lines of a result, and counts what was passed over.
type report struct {
	mu   sync.Mutex
	text []byte
	// ended says why the search did not finish.
	ended                                string
	ignored, binary, unreadable, notUTF8 int
	// named has the first of the files that are not UTF-8.
	named []string
}

// collect runs a search for a bounded time. One that is stuck in a system call is left to end with the process.
func collect(limit time.Duration, nothing string, search func(*report) error) (string, error) {
	r := &report{}
	done := make(chan error, 1)
	go func() { done <- search(r) }()
	select {
	case err := <-done:
		if err != nil {
			return "", err
		}
	case <-time.After(limit):
		r.mu.Lock()
		r.ended = fmt.Sprintf("after %v", limit)
		r.mu.Unlock()
	}
	return r.describe(nothing), nil
}

func (r *report) add(format string, values ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.text = fmt.Appendf(r.text, format+"\n", values...); len(r.text) > maxFound {
		r.ended = fmt.Sprintf("at %d MiB of results", maxFound>>20)
	}
}

func (r *report) count(counter *int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*counter++
}

func (r *report) nameNotUTF8(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.notUTF8++; r.notUTF8 <= maxNamed {
		r.named = append(r.named, printable.Quote(name))
	}
}

func (r *report) full() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended != ""
}

func (r *report) describe(nothing string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var out strings.Builder
	out.WriteString(shorten(r.text))
	if len(r.text) == 0 {
		fmt.Fprintf(&out, "[%s]\n", nothing)
		if r.ignored > 0 {
			fmt.Fprintf(&out, "[ignored files and folders, not searched: %d; give one as path to search it]\n", r.ignored)
		}
		if r.binary > 0 {
			fmt.Fprintf(&out, "[binary files, not searched: %d]\n", r.binary)
		}
	}
	if r.notUTF8 > 0 {
		names := strings.Join(r.named, ", ")
		if r.notUTF8 > maxNamed {
			names += fmt.Sprintf(" and %d more", r.notUTF8-maxNamed)
		}
		fmt.Fprintf(&out, "[not UTF-8, so letters beyond ASCII may not match, and are shown as \ufffd: %s]\n", names)
	}
	if r.unreadable > 0 {
		fmt.Fprintf(&out, "[files and folders that could not be read: %d]\n", r.unreadable)
	}
	if r.ended != "" {
		fmt.Fprintf(&out, "[the search was stopped %s, so there may be more; narrow it]\n", r.ended)
	}
	return out.String()
}

// shorten gives the first and last lines of a long text, and saves the whole.
func shorten(text []byte) string {
	if len(text) <= match.MaxShown {
		return string(text)
	}
	head := bytes.LastIndexByte(text[:match.MaxShown*3/4], '\n') + 1
	tail := len(text) - match.MaxShown/4
	tail += bytes.IndexByte(text[tail:], '\n') + 1
	where := "there was no room to save them"
	if path, err := save(text); err == nil {
		where = "the whole result is in " + path
	}
	lines := func(text []byte) int { return bytes.Count(text, []byte("\n")) }
	return fmt.Sprintf("%s[%d of %d lines are left out; %s]\n%s", text[:head], lines(text[head:tail]), lines(text), where, text[tail:])
}

func save(text []byte) (string, error) {
	file, err := os.CreateTemp("", "devgate-search-*.txt")
	if err != nil {
		return "", err
	}
	defer file.Close()
	if _, err = file.Write(text); err != nil {
		_ = os.Remove(file.Name())
	}
	return file.Name(), err
}
