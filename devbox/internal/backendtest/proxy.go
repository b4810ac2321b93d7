package backendtest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"devgate/devbox"
	"devgate/internal/config"
	"devgate/internal/link/boxnet"
)

// testProxy holds a backend that cannot isolate the network to refusing the modes that need it.
func testProxy(t *testing.T, r *rig) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from outside") }))
	defer server.Close()
	address := server.Listener.Addr().String()
	named := strings.Replace(address, "127.0.0.1", "named.localhost", 1)
	r.Template.Network = config.Network{Mode: "proxy", Allow: []string{named}}
	r.restart(t)
	if r.backend.Isolation(r.Template).None {
		if _, err := r.manager.Open(patient(t), mainBox, devbox.Options{}); err == nil || !strings.Contains(err.Error(), "use the mode open") {
			t.Errorf("a box without isolation gives %v, want a refusal of the mode proxy", err)
		}
		return
	}
	box := r.open(t)
	if conn, err := box.Dial(patient(t), "tcp", address); err == nil {
		_ = conn.Close()
		t.Error("the box reaches the gateway's loopback by an address that no rule names")
	}
	conn, err := box.Dial(patient(t), "tcp", boxnet.Address)
	must(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET http://%s/ HTTP/1.0\r\n\r\n", named)
	answer, err := io.ReadAll(conn)
	must(t, err)
	if !strings.HasSuffix(string(answer), "from outside") {
		t.Errorf("the proxy answers %q", answer)
	}
}
