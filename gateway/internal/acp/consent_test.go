package acp

import (
	"strings"
	"testing"

	"devgate/internal/config"
)

func TestWhateverCouldHoldATokenIsAskedAbout(t *testing.T) {
	command := func(line string) config.MCPServer {
		words := strings.Fields(line)
		return config.MCPServer{Command: words[0], Args: words[1:]}
	}
	for _, c := range []struct {
		server config.MCPServer
		want   string
	}{
		{command("server"), ""},
		{command("/usr/bin/npx -y @scope/server@1"), ""},
		{config.MCPServer{URL: "http://localhost:8000/mcp"}, ""},
		{command("server hush"), "its arguments"},
		{command("npx server --key hush"), "its arguments"},
		{command("uvx git+https://hush@example.test/server"), "its arguments"},
		{config.MCPServer{Command: "server", Env: map[string]string{"KEY": "hush"}}, "the variable KEY"},
		{config.MCPServer{URL: "http://localhost/mcp", Headers: map[string]string{"Key": "hush"}}, "the header Key"},
		{config.MCPServer{URL: "https://hush.example.test/mcp"}, "its URL"},
		{config.MCPServer{URL: "http://localhost/hush/mcp"}, "its URL"},
		{config.MCPServer{URL: "http://localhost/mcp?key=hush"}, "its URL"},
		{config.MCPServer{URL: "http://me:hush@localhost/mcp"}, "its URL"},
	} {
		if got := strings.Join(privateParts(c.server), ", "); got != c.want {
			t.Errorf("%+v has %q; want %q", c.server, got, c.want)
		}
	}
}
