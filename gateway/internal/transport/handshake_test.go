package transport

import (
	"bufio"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/crypto/ssh"
)

// offerOf returns a key exchange packet with these ciphers for the two directions.
func offerOf(toServer, fromServer string) string {
	payload := ssh.Marshal(struct {
		Cookie                                             [16]byte `sshtype:"20"`
		KeyExchanges, HostKeys, ToServer, FromServer, Rest string
	}{ToServer: toServer, FromServer: fromServer})
	return string(ssh.Marshal(struct{ Packet []byte }{slices.Concat([]byte{4}, payload, make([]byte, 4))}))
}

func TestOnlyAClientThatOffersGCMIsOfferedNothingElse(t *testing.T) {
	if !gcmIsFast {
		t.Skip("this processor has no AES instructions")
	}
	const (
		openSSH = "SSH-2.0-OpenSSH_9.2p1\r\n"
		both    = ssh.CipherChaCha20Poly1305 + "," + ssh.CipherAES256GCM
		greeted = "SSH-2.0-" + Version + "\r\n"
	)
	for name, c := range map[string]struct {
		opening string
		want    []string
	}{
		"both":              {openSSH + offerOf(both, both), gcmCiphers},
		"no GCM":            {openSSH + offerOf(ssh.CipherAES128CTR, ssh.CipherAES128CTR), allCiphers},
		"one direction":     {openSSH + offerOf(both, ssh.CipherAES128CTR), allCiphers},
		"waits for ours":    {openSSH, allCiphers},
		"unknown client":    {"SSH-2.0-libssh_0.9\r\n", allCiphers},
		"half an offer":     {openSSH + offerOf(both, both)[:30], allCiphers},
		"a very long offer": {openSSH + offerOf(strings.Repeat("x,", longestOpening)+both, both), allCiphers},
		"an empty packet":   {openSSH + "\x00\x00\x00\x00\x00", allCiphers},
		"an endless line":   {strings.Repeat("x", 2*longestOpening), allCiphers},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, client := net.Pipe()
				heard := make(chan string)
				go func() {
					in := bufio.NewReader(client)
					line, _ := in.ReadString('\n')
					for piece := range slices.Chunk([]byte(c.opening), 7) {
						_, _ = client.Write(piece)
					}
					rest, _ := io.ReadAll(in)
					heard <- line + string(rest)
				}()
				s := NewSocket(server)
				if got := s.chooseCiphers(); !slices.Equal(got, c.want) {
					t.Errorf("the offer is %v", got)
				}
				// The library must find the connection as if nothing had been read or written.
				read := make([]byte, len(c.opening))
				if _, err := io.ReadFull(s, read); err != nil || string(read) != c.opening {
					t.Errorf("the library reads %q: %v", read, err)
				}
				_, err := io.WriteString(s, greeted+"more")
				must(t, err)
				must(t, s.Close())
				if got := <-heard; got != greeted+"more" {
					t.Errorf("the client reads %q", got)
				}
			})
		})
	}
}
