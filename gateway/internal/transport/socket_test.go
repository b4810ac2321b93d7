package transport

import (
	"net"
	"testing"
)

func TestReadingTheVersionLeavesTheHandshakeItsQuickAcknowledgements(t *testing.T) {
	const version = "SSH-2.0-OpenSSH_9.2p1 Debian-2+deb12u10\r\n"
	server, client := net.Pipe()
	defer server.Close()
	go func() { _, _ = client.Write([]byte(version)) }()
	s := NewSocket(server)
	before := s.eager
	for range version {
		_, err := s.Read(make([]byte, 1))
		must(t, err)
	}
	if s.eager != before {
		t.Errorf("%d of %d quick acknowledgements are left", s.eager, before)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
