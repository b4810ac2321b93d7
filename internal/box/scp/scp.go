// Package scp follows an upload in scp's old protocol, to learn which files it writes.
package scp

import (
	"bufio"
	"io"
	"os"
	"regexp"
	"strconv"
)

// A Watcher is told what an upload changes, before the client is.
type Watcher interface {
	// Writing comes with each part of a file, and Wrote after the last.
	Writing(name string)
	Wrote(name string)
	// Placed means that a folder was made.
	Placed(name string)
}

// End is the client or the `scp -t` that it talks to.
type End struct {
	From io.Reader
	To   io.Writer
}

// header announces a file or a folder.
var header = regexp.MustCompile(`^([CD])[0-7]{4} (\d{1,18}) ([^/\n]+)\n$`)

// maxLine bounds a header or a message.
const maxLine = 64 << 10

// Relay passes all bytes between a client and the sink for target, as they are, until one of the two ends.
// They take turns: the sink answers each line, and each file's content.
func Relay(client, sink End, target string, watcher Watcher) {
	r := &relay{
		fromClient: bufio.NewReaderSize(client.From, maxLine), fromSink: bufio.NewReaderSize(sink.From, maxLine),
		toClient: client.To, toSink: sink.To, watcher: watcher,
	}
	r.answer(func(bool) {})
	for folders := []string{target}; r.err == nil; {
		line := r.next(r.fromClient)
		fields := header.FindStringSubmatch(line)
		if fields == nil {
			if r.send(r.toSink, line); line == "E\n" && len(folders) > 1 {
				folders = folders[:len(folders)-1]
			}
			if r.err == nil && line[0] != 1 { // a warning has no answer
				r.answer(func(bool) {})
			}
			continue
		}
		name := folders[len(folders)-1]
		if isFolder(name) {
			name += "/" + fields[3]
		}
		existed := isFolder(name)
		r.send(r.toSink, line)
		accepted := r.answer(func(accepted bool) {
			if accepted && fields[1] == "C" {
				watcher.Writing(name)
			} else if accepted && !existed {
				watcher.Placed(name)
			}
		})
		if size, _ := strconv.ParseInt(fields[2], 10, 64); accepted && fields[1] == "C" {
			r.file(name, size)
		} else if accepted {
			folders = append(folders, name)
		}
	}
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// relay does nothing more after its first failure.
type relay struct {
	fromClient, fromSink *bufio.Reader
	toClient, toSink     io.Writer
	watcher              Watcher
	err                  error
}

// next reads a zero byte, which means that all is well, or else a line.
func (r *relay) next(from *bufio.Reader) string {
	if r.err != nil {
		return ""
	}
	if first, _ := from.Peek(1); len(first) == 1 && first[0] == 0 {
		_, r.err = from.Discard(1)
		return "\x00"
	}
	var line []byte
	line, r.err = from.ReadSlice('\n')
	return string(line)
}

func (r *relay) send(to io.Writer, text string) {
	if _, err := io.WriteString(to, text); r.err == nil {
		r.err = err
	}
}

// answer passes on the sink's answer, after it has shown it to first.
func (r *relay) answer(first func(accepted bool)) (accepted bool) {
	text := r.next(r.fromSink)
	first(text == "\x00")
	r.send(r.toClient, text)
	return text == "\x00"
}

func (r *relay) file(name string, size int64) {
	for size > 0 && r.err == nil {
		if _, r.err = r.fromClient.Peek(1); r.err == nil {
			part, _ := r.fromClient.Peek(int(min(size, int64(r.fromClient.Buffered()))))
			r.watcher.Writing(name)
			_, r.err = r.toSink.Write(part)
			n, _ := r.fromClient.Discard(len(part))
			size -= int64(n)
		}
	}
	r.send(r.toSink, r.next(r.fromClient))
	r.answer(func(bool) {
		if r.err == nil {
			r.watcher.Wrote(name)
		}
	})
}
