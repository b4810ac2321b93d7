package gateway

import (
	"errors"
	"io"
	"log/slog"

	"golang.org/x/crypto/ssh"

	"devgate/devbox"
	"devgate/internal/audit"
)

// tap has the audit see what passes the session's channel: the requests of SFTP, or if the config says so the output
// on a terminal. A program calls it before it uses the channel or serves events, and defers what it returns.
func (s *session) tap(events *slog.Logger, isSFTP bool) (end func()) {
	config := s.conn.server.config
	switch {
	case isSFTP:
		watch := audit.WatchSFTP(events)
		s.channel = &tappedChannel{Channel: s.channel, in: watch.Requests, out: watch.Replies}
		return watch.Close
	case s.pty != nil && config.Config.Get().Audit.RecordTerminals:
		recording, err := config.AuditLog.Record(events, s.pty.Term, s.pty.Window.Columns, s.pty.Window.Rows)
		if err != nil {
			s.conn.log.Error("cannot record a terminal", "error", err)
			break
		}
		s.notify(errors.New("this terminal's output is recorded"))
		s.channel = &tappedChannel{Channel: s.channel, out: recording.Output, recording: recording}
		return recording.Close
	}
	return func() {}
}

// tapResize tells the recording, if there is one, of a new size. serveEvents calls it.
func (s *session) tapResize(window devbox.Window) {
	if channel, ok := s.channel.(*tappedChannel); ok && channel.recording != nil {
		channel.recording.Resize(window.Columns, window.Rows)
	}
}

// tappedChannel shows data to in and out before it goes on.
type tappedChannel struct {
	ssh.Channel
	in, out   func([]byte)
	recording *audit.Recording
}

func (c *tappedChannel) Read(p []byte) (int, error) {
	n, err := c.Channel.Read(p)
	if c.in != nil {
		c.in(p[:n])
	}
	return n, err
}

func (c *tappedChannel) Write(p []byte) (int, error) {
	c.out(p)
	return c.Channel.Write(p)
}

func (c *tappedChannel) Stderr() io.ReadWriter {
	stderr := c.Channel.Stderr()
	return stream{stderr, func(p []byte) (int, error) {
		if c.recording != nil {
			c.recording.Output(p)
		}
		return stderr.Write(p)
	}}
}
