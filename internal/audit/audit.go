// Package audit keeps the record of who did what: one JSON object a line, in files that are rotated by size.
//
// Writers use a *slog.Logger. The message is the kind of event, and the attributes "owner", "key", "thread" and "box"
// say who and where, as far as those are known.
package audit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"devgate/internal/config"
)

const (
	currentName = "audit.jsonl"
	// maxText bounds one value, so that nobody pushes the record out with a few large requests.
	maxText = 4096
	// stamp sorts as time does.
	stamp = "20060102T150405.000000000Z"
)

// Log is an open audit log. It is safe for concurrent use.
type Log struct {
	dir  string
	live *config.Live
	log  *slog.Logger

	mu   sync.Mutex
	file *os.File
	size int64
	// torn means that the file may end in part of a line.
	torn bool
	// lost counts the lines that could not be written since the last that could.
	lost int
}

// Open opens the log in dir, which it makes if need be. Failures to write go to log.
func Open(dir string, live *config.Live, log *slog.Logger) (*Log, error) {
	l := &Log{dir: dir, live: live, log: log}
	if err := cmp.Or(os.MkdirAll(dir, 0o700), l.open()); err != nil {
		return nil, fmt.Errorf("cannot open the audit log: %w", err)
	}
	return l, nil
}

func (l *Log) open() error {
	file, err := os.OpenFile(filepath.Join(l.dir, currentName), os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	last := []byte{'\n'}
	_, _ = file.ReadAt(last, info.Size()-1) // an empty file has none
	l.file, l.size, l.torn = file, info.Size(), last[0] != '\n'
	return nil
}

// Close syncs and closes the log.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.file.Sync(), l.file.Close())
}

// Logger returns a writer of events.
func (l *Log) Logger() *slog.Logger {
	return slog.New(slog.NewJSONHandler(lineWriter{l}, &slog.HandlerOptions{ReplaceAttr: tidy}))
}

func tidy(groups []string, a slog.Attr) slog.Attr {
	if err, ok := a.Value.Any().(error); ok {
		a.Value = slog.StringValue(err.Error())
	}
	if slices.Contains([]string{"line", "forced", "command", "arguments", "reason", "error"}, a.Key) && a.Value.Kind() == slog.KindString {
		a.Value = slog.StringValue(withoutCredentials(a.Value.String()))
	}
	switch own := len(groups) == 0; {
	case own && a.Key == slog.LevelKey:
		return slog.Attr{}
	case own && a.Key == slog.MessageKey:
		a.Key = "event"
	case a.Value.Kind() == slog.KindTime:
		a.Value = slog.TimeValue(a.Value.Time().UTC())
	case a.Value.Kind() == slog.KindString && a.Value.String() == "":
		return slog.Attr{}
	case a.Value.Kind() == slog.KindString && len(a.Value.String()) > maxText:
		text := a.Value.String()
		a.Value = slog.StringValue(fmt.Sprintf("%s… (%d bytes in all)", strings.ToValidUTF8(text[:maxText], ""), len(text)))
	}
	return a
}

type lineWriter struct{ *Log }

// Write never holds work up for a log that cannot be written: users must be able to get in and make room.
func (l lineWriter) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var data bytes.Buffer
	if l.torn {
		data.WriteByte('\n')
	}
	if l.lost > 0 {
		fmt.Fprintf(&data, `{"time":%q,"event":"lost","lines":%d}`+"\n", time.Now().UTC().Format(time.RFC3339Nano), l.lost)
	}
	data.Write(line)
	n, err := l.file.Write(data.Bytes())
	l.size += int64(n)
	if err != nil {
		if l.lost++; l.lost == 1 {
			l.log.Error("cannot write the audit log; events are lost until there is room", "error", err)
		}
		l.torn = l.torn || n > 0
		return n, err
	}
	l.torn, l.lost = false, 0
	if settings := l.live.Get().Audit; l.size >= int64(settings.MaxSize) {
		if err := l.rotate(settings.Keep); err != nil {
			l.size = 0 // so that it is tried again later, not for every line
			l.log.Error("cannot rotate the audit log", "error", err)
		}
	}
	return len(line), nil
}

func (l *Log) rotate(keep int) error {
	old := l.file
	err := os.Rename(filepath.Join(l.dir, currentName), filepath.Join(l.dir, "audit-"+time.Now().UTC().Format(stamp)+".jsonl"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := l.open(); err != nil {
		return err
	}
	err = old.Close()
	rotated := l.rotated()
	for _, name := range rotated[:max(len(rotated)-keep, 0)] {
		err = errors.Join(err, os.Remove(filepath.Join(l.dir, name)))
	}
	return err
}

// rotated returns the names of the rotated files, oldest first.
func (l *Log) rotated() []string {
	entries, _ := os.ReadDir(l.dir) // a folder that cannot be listed has none
	var names []string
	for _, entry := range entries {
		if _, ok := rotatedAt(entry.Name()); ok {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return names
}

func rotatedAt(name string) (time.Time, bool) {
	at, err := time.Parse("audit-"+stamp+".jsonl", name)
	return at, err == nil
}
