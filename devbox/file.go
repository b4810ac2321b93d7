package devbox

import (
	"context"
	"errors"
	"io"
	"time"

	"devgate/internal/link/wire"
)

// FileInfo describes a file in a box.
type FileInfo = wire.FileInfo

// transferTimeout bounds the transfer of one file, so that a guest cannot hold a caller for ever.
const transferTimeout = 10 * time.Minute

var errSlowTransfer = errors.New("the box took too long over the file")

// Stat describes a file, following links. Here and below, a relative path starts at the home directory.
func (b *Box) Stat(ctx context.Context, path string) (FileInfo, error) {
	return call(ctx, b, wire.OpStat, path)
}

// OpenFile reads a regular file. The caller bounds what it reads, and closes the reader. ctx covers the reads too.
func (b *Box) OpenFile(ctx context.Context, path string) (io.ReadCloser, FileInfo, error) {
	info, stream, err := open(ctx, b, wire.OpReadFile, path)
	if err != nil {
		return nil, info, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, transferTimeout, errSlowTransfer)
	context.AfterFunc(ctx, func() { _ = stream.Close() })
	return &fileReader{ctx: ctx, cancel: cancel, stream: stream, frame: new(wire.Frame)}, info, nil
}

type fileReader struct {
	ctx    context.Context
	cancel context.CancelFunc
	stream *wire.Stream
	frame  *wire.Frame
	unread []byte
	err    error
}

func (r *fileReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.unread, r.err = r.next()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *fileReader) next() ([]byte, error) {
	kind, data, err := r.frame.Receive(r.stream)
	switch {
	case r.ctx.Err() != nil:
		return nil, context.Cause(r.ctx)
	case err != nil:
		return nil, ErrLinkLost
	case kind == wire.FrameStdout:
		return data, nil
	case kind != wire.FrameEnd:
		return nil, nil
	}
	if err := r.stream.Result(r.ctx, &wire.None{}); err != nil {
		return nil, err
	}
	return nil, io.EOF
}

func (r *fileReader) Close() error {
	r.cancel()
	return nil
}

// WriteFile replaces a file in one step, or makes it and its folders. It writes through a link, and keeps
// the mode and owner of a file that exists.
func (b *Box) WriteFile(ctx context.Context, path string, content []byte) error {
	_, stream, err := open(ctx, b, wire.OpWriteFile, wire.WriteFile{Path: path, Size: int64(len(content))})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, transferTimeout, errSlowTransfer)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = stream.Close() })
	// A write fails when the guest has given up, and then its reply says why.
	_, _ = stream.Write(content)
	return stream.Result(ctx, &wire.None{})
}
