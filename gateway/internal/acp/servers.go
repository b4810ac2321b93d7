package acp

import (
	"fmt"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/internal/config"
)

const maxServers = 32

// serversOf returns the editor's MCP servers as the agent takes them: all in the box, with nothing of the gateway's.
func (s *server) serversOf(given []sdk.McpServer) (map[string]config.MCPServer, error) {
	if len(given) > maxServers {
		return nil, invalid("a session can have %d MCP servers; turn some off", maxServers)
	}
	servers := map[string]config.MCPServer{}
	for i, server := range given {
		switch {
		case server.Stdio != nil:
			env := map[string]string{}
			for _, variable := range server.Stdio.Env {
				env[variable.Name] = variable.Value
			}
			servers[server.Stdio.Name] = config.MCPServer{Command: server.Stdio.Command, Args: server.Stdio.Args, Env: env}
		case server.Http != nil:
			headers := map[string]string{}
			for _, header := range server.Http.Headers {
				headers[header.Name] = header.Value
			}
			servers[server.Http.Name] = config.MCPServer{URL: server.Http.Url, Headers: headers}
		default:
			fmt.Fprintf(s.stderr, "devgate: the editor's MCP server number %d is left out; only stdio and HTTP are supported\n", i+1)
		}
	}
	return servers, nil
}
