package gateway

import (
	"net"
	"testing"
	"time"

	"devgate/internal/testing/testrig"
)

func TestASilentClientHoldsUpNoLogin(t *testing.T) {
	t.Parallel()
	r := newRig(t, time.Hour)
	silent, err := net.Dial("tcp", r.address)
	must(t, err)
	defer silent.Close()
	_, err = silent.Read(make([]byte, 1))
	must(t, err)

	client, err := r.connect(func(conn net.Conn) net.Conn {
		must(t, conn.SetDeadline(time.Now().Add(testrig.Patience)))
		return conn
	})
	must(t, err)
	defer client.Close()
	if got := output(t, client, "echo in"); got != "in" {
		t.Errorf("the login printed %q", got)
	}
}
