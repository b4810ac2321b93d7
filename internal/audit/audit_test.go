package audit

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"devgate/internal/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, settings config.Audit) *Log {
	t.Helper()
	l, err := Open(dir, config.NewLive(&config.Config{Audit: settings}), slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func owners(t *testing.T, l *Log, since time.Time) (all []string) {
	t.Helper()
	must(t, l.Read(since, func(e Entry) error {
		all = append(all, e.Owner)
		return nil
	}))
	return all
}

func TestRotationKeepsTheNewestLinesInOrder(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, config.Audit{MaxSize: 1000, Keep: 3})
	var written []string
	var middle time.Time
	for i := range 200 {
		if i == 180 {
			middle = time.Now()
		}
		written = append(written, fmt.Sprint("owner", i))
		l.Logger().Info("login", "owner", written[i])
	}
	files, err := os.ReadDir(dir)
	must(t, err)
	if got := owners(t, l, time.Time{}); len(files) != 4 || len(got) < 36 || !slices.Equal(got, written[200-len(got):]) {
		t.Errorf("%d files hold %v", len(files), got)
	}
	if got := owners(t, l, middle); !slices.Equal(got, written[180:]) {
		t.Errorf("the last are %v", got)
	}
}

func TestALineIsOneBoundedLineAlsoAfterACrashOrAFullDisk(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, currentName)
	must(t, os.WriteFile(path, []byte(`{"time":"2026-01-01T00:00:00Z","own`), 0o600))
	l := open(t, dir, config.Audit{MaxSize: 1 << 20, Keep: 1})
	l.Logger().Info("command", "owner", "a", "line", "x\n{\"owner\":\"forged\"}\n"+strings.Repeat("é", 1<<20))
	must(t, l.file.Close())
	l.Logger().Info("command", "owner", "lost")
	must(t, l.open())
	l.Logger().Info("command", "owner", "b")
	content, err := os.ReadFile(path)
	must(t, err)
	if got := owners(t, l, time.Time{}); !slices.Equal(got, []string{"a", "", "b"}) || len(content) > 2*maxText ||
		!bytes.Contains(content, []byte(`"event":"lost","lines":1`)) {
		t.Errorf("the owners are %q in %.9000s", got, content)
	}
}

func packet(kind byte, parts ...any) []byte {
	body := []byte{kind}
	for _, part := range parts {
		if text, ok := part.(string); ok {
			body = append(binary.BigEndian.AppendUint32(body, uint32(len(text))), text...)
		} else if n, ok := part.(int); ok {
			body = binary.BigEndian.AppendUint32(body, uint32(n))
		}
	}
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func TestSFTPEventsDoNotDependOnHowTheStreamIsCut(t *testing.T) {
	lookalike := strings.Repeat(string(packet(fxpRemove, 9, "in the data")), 2000)
	exchanges := [][2][]byte{
		{packet(1, 3), packet(2, 3)},
		{packet(fxpOpen, 1, "up\xff", 0x1a, 0), packet(fxpHandle, 1, "h")},
		{packet(fxpWrite, 2, "h", 0, 0, lookalike), packet(fxpStatus, 2, 0)},
		{packet(fxpFsetstat, 3, "h", 0), packet(fxpStatus, 3, 0)},
		{packet(fxpOpen, 4, "down", 1, 0), packet(fxpStatus, 4, 2)},
		{{0, 0, 0, 0}, nil},
		{packet(fxpExtended, 5, "posix-rename@openssh.com", "a", "b"), packet(fxpStatus, 5, 0)},
		{slices.Concat(packet(fxpRemove, 6, "hidden"), packet(17, 6, "nope")), packet(fxpStatus, 6, 2)},
		{packet(fxpSymlink, 7, "target", "link"), nil},
	}
	want := `write "up\xff"  ok|setstat "up\xff"  ok|download down  failed|rename a b ok|remove hidden  unknown|symlink link target unknown|`
	for seed := range uint64(30) {
		random, log := rand.New(rand.NewPCG(seed, 0)), new(bytes.Buffer)
		watch := WatchSFTP(slog.New(slog.NewJSONHandler(log, nil)))
		for _, exchange := range exchanges {
			for i, feed := range []func([]byte){watch.Requests, watch.Replies} {
				for data := exchange[i]; len(data) > 0; {
					n := min(len(data), 1+random.IntN(1<<(seed%17)))
					feed(data[:n])
					data = data[n:]
				}
			}
		}
		watch.Close()
		got := ""
		for line := range bytes.Lines(log.Bytes()) {
			var e struct{ Op, Path, To, Result string }
			must(t, json.Unmarshal(line, &e))
			got += fmt.Sprintf("%s %s %s %s|", e.Op, e.Path, e.To, e.Result)
		}
		if got != want {
			t.Fatalf("seed %d gives %s", seed, got)
		}
	}
}

func TestRecordingsKeepCharactersWholeAndAreBounded(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, config.Audit{MaxSize: 10_000, Keep: 2})
	for range 5 {
		r, err := l.Record(l.Logger(), "xterm", 80, 24)
		must(t, err)
		for range 1000 {
			r.Output([]byte("a\xe2\x82"))
			r.Output([]byte("\xac"))
		}
		r.Close()
	}
	files, err := filepath.Glob(filepath.Join(dir, "terminals", "*.cast"))
	must(t, err)
	content, err := os.ReadFile(files[0])
	must(t, err)
	if text := string(content); len(files) > 3 || len(text) > 12_000 || !strings.Contains(text, `"o","€"`) ||
		strings.Contains(text, `\ufffd`) || !strings.Contains(text, "audit.max_size") {
		t.Errorf("there are %d files, and one has %d bytes: %.300s", len(files), len(text), text)
	}
}
