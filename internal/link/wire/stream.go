package wire

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// Stream is the gateway's end of one operation. One reader and one writer may use it at a time.
type Stream struct {
	stream *yamux.Stream
	link   *Link
	hangUp sync.Once
}

// ID names the operation in requests about it, such as Control.
func (s *Stream) ID() uint32 { return s.stream.StreamID() }

func (s *Stream) Read(p []byte) (int, error) {
	n, err := s.stream.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a lost link wraps EOF, and is not the end of the data
		err = lost(context.Background(), err)
	}
	return n, err
}

func (s *Stream) Write(p []byte) (int, error) { return s.stream.Write(p) }

// CloseWrite tells the guest that no more data comes.
func (s *Stream) CloseWrite() error { return s.stream.CloseWrite() }

// Result reads a reply into result. After Open it reads the second reply of an operation that has one.
func (s *Stream) Result(ctx context.Context, result any) error {
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	var answer reply
	if err := Receive(s.stream, &answer); err != nil {
		return lost(ctx, err)
	}
	if answer.Error != nil {
		return answer.Error
	}
	if err := decoder.Unmarshal(answer.Body, result); err != nil {
		return lost(ctx, err)
	}
	return nil
}

// Release ends a stream whose last reply has been read. Unlike Close, it opens no stream for a hang-up.
func (s *Stream) Release() { _ = s.stream.Reset() }

// Close hangs up. Data that was written is still delivered only if CloseWrite came first.
func (s *Stream) Close() error {
	s.hangUp.Do(func() {
		_ = s.stream.Reset()
		// A guest that is blocked on a pipe or socket would not notice the reset, so it is also told.
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			if message, err := s.link.request(ctx, opHangUp, "", s.ID()); err == nil {
				_ = message.stream.CloseWrite()
				_ = message.stream.Reset()
			}
		}()
	})
	return nil
}

// Link returns the link that the stream is part of. Ids of streams and arrivals hold on that link alone.
func (s *Stream) Link() *Link { return s.link }
