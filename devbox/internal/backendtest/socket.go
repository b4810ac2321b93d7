package backendtest

import (
	"fmt"
	"io"
	"testing"

	"devgate/devbox"
)

func testSockets(t *testing.T, box *devbox.Box) {
	for network, request := range map[string]devbox.ListenRequest{
		"tcp": {Kind: devbox.ListenTCP}, "unix": {Kind: devbox.ListenUnix, Path: box.Home() + "/s"},
	} {
		ctx := patient(t)
		listener, err := box.Listen(ctx, request)
		must(t, err)
		address := request.Path
		if network == "tcp" {
			address = fmt.Sprint("localhost:", listener.Port)
		}
		client, err := box.Dial(ctx, network, address)
		must(t, err)
		arrival, err := listener.Next()
		must(t, err)
		server, err := listener.Claim(ctx, arrival)
		must(t, err)

		must(t, listener.Shutdown())
		if _, err := listener.Next(); err == nil {
			t.Errorf("%s: a connection arrived after Shutdown", network)
		}
		if _, err := box.Dial(ctx, network, address); err == nil {
			t.Errorf("%s: the address answers after Shutdown", network)
		}
		// The second direction works after the first has ended.
		for _, ends := range [][2]devbox.Conn{{client, server}, {server, client}} {
			sent := randomBytes(1 << 20)
			go func() {
				_, _ = ends[0].Write(sent)
				_ = ends[0].CloseWrite()
			}()
			received, err := io.ReadAll(ends[1])
			must(t, err)
			equal(t, network+" carries the bytes", string(received) == string(sent), true)
		}
		_, _, _ = client.Close(), server.Close(), listener.Close()
	}
}
