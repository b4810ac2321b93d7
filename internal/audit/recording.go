package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"devgate/internal/text"
)

// Recording saves a terminal's output as asciicast, version 2. It is safe for concurrent use.
type Recording struct {
	log     *Log
	started time.Time

	mu   sync.Mutex
	file *os.File
	room int64
	// partial is the start of a character whose end has not come.
	partial []byte
}

// Record starts a recording, and tells events its name.
func (l *Log) Record(events *slog.Logger, term string, columns, rows uint16) (*Recording, error) {
	dir, settings := filepath.Join(l.dir, "terminals"), l.live.Get().Audit
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	pruneRecordings(dir, int64(settings.MaxSize)*int64(settings.Keep))
	r := &Recording{log: l, started: time.Now(), room: int64(settings.MaxSize)}
	var err error
	if r.file, err = os.CreateTemp(dir, r.started.UTC().Format("20060102T150405Z")+"-*.cast"); err != nil {
		return nil, err
	}
	events.Info("recording", "file", filepath.Join("terminals", filepath.Base(r.file.Name())))
	r.write(map[string]any{
		"version": 2, "width": cmp.Or(columns, 80), "height": cmp.Or(rows, 24), "timestamp": r.started.Unix(),
		"env": map[string]string{"TERM": term},
	})
	return r, nil
}

// pruneRecordings deletes the oldest until the rest fit in room.
func pruneRecordings(dir string, room int64) {
	entries, _ := os.ReadDir(dir) // sorted, and so by age
	for _, entry := range slices.Backward(entries) {
		if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) == ".cast" {
			const block = 4096
			if room -= max(info.Size(), block); room < 0 {
				_ = os.Remove(filepath.Join(dir, entry.Name()))
			}
		}
	}
}

// Output records what the terminal is sent.
func (r *Recording) Output(data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file == nil {
		return
	}
	data = slices.Concat(r.partial, data)
	whole := text.Whole(data)
	if r.partial = data[whole:]; whole > 0 {
		r.event("o", string(data[:whole]))
	}
}

// Resize records a new size.
func (r *Recording) Resize(columns, rows uint16) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.event("r", fmt.Sprintf("%dx%d", columns, rows))
}

func (r *Recording) event(kind, data string) {
	at := time.Since(r.started).Round(time.Microsecond).Seconds()
	if r.write([]any{at, kind, data}); r.room <= 0 {
		r.write([]any{at, "m", "the recording ends here, at audit.max_size"})
		r.end()
	}
}

func (r *Recording) write(value any) {
	if r.file == nil {
		return
	}
	line, _ := json.Marshal(value) // only numbers and text
	r.room -= int64(len(line))
	if _, err := r.file.Write(append(line, '\n')); err != nil {
		r.log.log.Error("cannot go on recording a terminal", "error", err)
		r.end()
	}
}

func (r *Recording) end() {
	_ = r.file.Close() // a nil file only returns an error
	r.file = nil
}

// Close ends the recording.
func (r *Recording) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end()
}
