package wire

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"devgate/internal/unixsock"
)

// OpStartOnLane is OpStart for a process whose stdin and stdout are a lane: a connection of its own to the gateway,
// which spares each round trip two stops in the guest. A guest that cannot dial it starts nothing, and the error
// matches errors.ErrUnsupported.
//
// The guest dials, as it does for the link. A descriptor that the gateway passed in would belong to the host's network
// namespace, or be a pipe whose lock the box can hold.
const OpStartOnLane Op[LaneCommand, None] = "start-on-lane"

// LaneCommand is the request of OpStartOnLane.
type LaneCommand struct {
	Command Command
	// Socket is a name in the link's folder. Anyone in the box can connect to it, so the guest first sends Key.
	Socket, Key string
}

// lanePatience bounds the search for a connection that the guest says it has made.
const lanePatience = 2 * time.Second

// StartOnLane performs OpStartOnLane. The caller closes the stream and the lane.
func (l *Link) StartOnLane(ctx context.Context, user string, command Command) (*Stream, *net.UnixConn, error) {
	if l.SocketDir == "" {
		return nil, nil, errors.ErrUnsupported
	}
	request := LaneCommand{Command: command, Socket: rand.Text(), Key: rand.Text()}
	path := filepath.Join(l.SocketDir, request.Socket)
	listener, err := unixsock.Listen(path)
	if err != nil { // on a full disk, say
		return nil, nil, errors.ErrUnsupported
	}
	defer os.Remove(path)
	defer listener.Close()
	_, stream, err := OpStartOnLane.Open(ctx, l, user, request)
	if err != nil {
		return nil, nil, err
	}
	lane, err := acceptLane(listener, request.Key)
	if err != nil {
		_ = stream.Close()
		return nil, nil, lost(ctx, err)
	}
	return stream, lane, nil
}

// acceptLane returns the caller that has sent key. That one is in the queue already, and has spoken.
func acceptLane(listener *net.UnixListener, key string) (*net.UnixConn, error) {
	_ = listener.SetDeadline(time.Now().Add(lanePatience))
	for said := make([]byte, len(key)); ; {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return nil, err
		}
		_ = conn.SetReadDeadline(time.Now().Add(lanePatience / 4))
		if _, err := io.ReadFull(conn, said); err == nil && subtle.ConstantTimeCompare(said, []byte(key)) == 1 {
			_ = conn.SetReadDeadline(time.Time{})
			return conn, nil
		}
		_ = conn.Close()
	}
}
