package acp

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/internal/config"
	"devgate/internal/printable"
	"devgate/internal/store"
)

// maxConsents bounds the answers that a connection remembers.
const maxConsents = 1024

// consented returns the editor's MCP servers that may go into the box. An editor sends those that it has for the user's
// own machine, tokens and all, and every process of the box could read them.
func (s *server) consented(ctx context.Context, id sdk.SessionId, servers map[string]config.MCPServer) (map[string]config.MCPServer, error) {
	allowed := map[string]config.MCPServer{}
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		server := servers[name]
		ok, err := s.consent(ctx, id, name, server)
		if err != nil {
			return nil, err
		}
		if ok {
			allowed[name] = server
		}
	}
	return allowed, nil
}

// consent asks once on a connection for the same settings. An editor that cannot ask has said no.
func (s *server) consent(ctx context.Context, id sdk.SessionId, name string, server config.MCPServer) (bool, error) {
	parts := privateParts(server)
	if len(parts) == 0 {
		return true, nil
	}
	settings, _ := json.Marshal([]any{name, server.Command, server.Args, server.Env, server.URL, server.Headers}) // strings always encode
	digest := sha256.Sum256(settings)
	s.mu.Lock()
	allowed, known := s.consents[digest]
	s.mu.Unlock()
	if known {
		return allowed, nil
	}

	v, call := &view{server: s, session: id}, sdk.ToolCallId("mcp-"+store.NewID())
	title := printable.Line(fmt.Sprintf("Send the settings of the MCP server %.100s into the box", name))
	text := printable.Line(fmt.Sprintf("The agent and every program in the box could then read any token in: %.1000s", strings.Join(parts, ", ")))
	if err := v.send(ctx, sdk.StartToolCall(call, title, sdk.WithStartStatus(sdk.ToolCallStatusPending))); err != nil {
		return false, err
	}
	response, err := s.conn.RequestPermission(ctx, sdk.RequestPermissionRequest{
		SessionId: id,
		ToolCall: sdk.ToolCallUpdate{
			ToolCallId: call, Title: sdk.PatchSet(title), Content: sdk.PatchSet([]sdk.ToolCallContent{sdk.ToolContent(sdk.TextBlock(fenced(text)))}),
		},
		Options: []sdk.PermissionOption{
			{OptionId: "deny", Kind: sdk.PermissionOptionKindRejectOnce, Name: "Go on without this server"},
			{OptionId: "allow", Kind: sdk.PermissionOptionKindAllowOnce, Name: "Send them"},
		},
	})
	if ctx.Err() != nil || err == nil && response.Outcome.Cancelled != nil {
		return false, context.Canceled
	}
	allowed = err == nil && response.Outcome.Selected != nil && response.Outcome.Selected.OptionId == "allow"
	s.mu.Lock()
	if len(s.consents) < maxConsents {
		s.consents[digest] = allowed
	}
	s.mu.Unlock()
	if allowed {
		return true, v.send(ctx, sdk.UpdateToolCall(call, sdk.WithUpdateStatus(sdk.ToolCallStatusCompleted)))
	}
	return false, v.send(ctx, sdk.UpdateToolCall(call, sdk.WithUpdateStatus(sdk.ToolCallStatusFailed)),
		aside(printable.Line(fmt.Sprintf("the MCP server %.100s is left out, because its settings may not go into the box", name))))
}

// launchers take the name of a program as their first argument.
var launchers = []string{"npx", "bunx", "uvx", "node", "python", "python3"}

// privateParts names the settings of a server that could hold a token: all but the name of its program, or a bare
// address in the box. Tokens are passed in arguments and in paths too, and nothing tells them from other words.
func privateParts(server config.MCPServer) (parts []string) {
	for _, name := range slices.Sorted(maps.Keys(server.Env)) {
		parts = append(parts, "the variable "+name)
	}
	for _, name := range slices.Sorted(maps.Keys(server.Headers)) {
		parts = append(parts, "the header "+name)
	}
	args := slices.DeleteFunc(slices.Clone(server.Args), func(arg string) bool { return arg == "-y" || arg == "-m" })
	onlyProgram := len(args) == 1 && slices.Contains(launchers, path.Base(server.Command)) && !strings.ContainsAny(args[0], ":= ")
	if len(args) > 0 && !onlyProgram || strings.Contains(server.Command, " ") {
		parts = append(parts, "its arguments")
	}
	if u, err := url.Parse(server.URL); server.URL != "" &&
		(err != nil || u.User != nil || u.RawQuery != "" || !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname()) ||
			!slices.Contains([]string{"", "mcp"}, strings.Trim(u.Path, "/"))) {
		parts = append(parts, "its URL")
	}
	return parts
}
