package wire

import (
	"io"
	"net"
	"path/filepath"
	"testing"

	"devgate/internal/link/unixsock"
)

func TestALaneGoesOnlyToTheCallerWithItsKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lane")
	listener, err := unixsock.Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, words := range []string{"", "wrong, impostor", "right, guest"} {
		var conn net.Conn
		if conn, err = unixsock.Dial(path); err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, words)
	}
	lane, err := acceptLane(listener, "right")
	if err != nil {
		t.Fatal(err)
	}
	defer lane.Close()
	rest := make([]byte, 7)
	if _, err := io.ReadFull(lane, rest); err != nil || string(rest) != ", guest" {
		t.Errorf("the lane has %q: %v", rest, err)
	}
}
