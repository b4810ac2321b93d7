package transport

import (
	"io"
	"net"
	"testing"
)

func TestAfterAProxyHeaderTheSocketStillHasItsBytesAndTakesOptions(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	_, err = io.WriteString(client, "PROXY TCP4 192.0.2.7 198.51.100.1 5000 22\r\nSSH-2.0-")
	must(t, err)
	must(t, client.Close())
	tcp, err := listener.AcceptTCP()
	must(t, err)
	defer tcp.Close()

	balanced, err := ReadProxyHeader(tcp)
	must(t, err)
	reached := false
	if withSocket(balanced, func(int) { reached = true }); !reached {
		t.Error("quick acknowledgements do not reach the socket")
	}
	if rest, err := io.ReadAll(tcp); string(rest) != "SSH-2.0-" || err != nil {
		t.Errorf("the socket has %q left, %v", rest, err)
	}
}
