// Package mcp offers a box's tools to other agents over the Model Context Protocol.
package mcp

import (
	"context"
	"io"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"devgate/agent"
)

// Serve speaks to one client until in or ctx ends, which cancels its calls. It returns after the last of them, and
// writes nothing from then on. The caller then closes tools and in.
func Serve(ctx context.Context, tools *agent.Toolbox, version string, in io.Reader, out io.Writer) error {
	server := sdk.NewServer(&sdk.Implementation{Name: "devgate", Version: version}, &sdk.ServerOptions{
		Instructions: tools.Instructions(),
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}}, // the list never changes
	})
	call := func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		r := tools.Call(ctx, request.Params.Name, request.Params.Arguments)
		result := &sdk.CallToolResult{IsError: r.Failed, Content: []sdk.Content{&sdk.TextContent{Text: r.Output}}}
		for _, image := range r.Images {
			result.Content = append(result.Content, &sdk.ImageContent{MIMEType: image.MediaType, Data: image.Data})
		}
		return result, nil
	}
	for _, t := range tools.Tools() {
		server.AddTool(&sdk.Tool{Name: t.Name, Description: t.Description, InputSchema: t.Parameters, Annotations: annotate(t.Name)}, call)
	}
	lines := newTransport(ctx, in, out)
	defer lines.stopWriting()
	session, err := server.Connect(ctx, lines, nil)
	if err != nil {
		return err
	}
	_ = session.Wait() // it fails only when the client is gone
	return nil
}

// annotate says what clients go by when they decide whether to ask their user.
func annotate(tool string) *sdk.ToolAnnotations {
	switch tool {
	case "read_file", "view_image", "ls", "glob", "grep":
		return &sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)}
	case "write_file", "edit_file", "apply_patch":
		return &sdk.ToolAnnotations{IdempotentHint: tool == "write_file", DestructiveHint: new(true), OpenWorldHint: new(false)}
	}
	return &sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(true)}
}
