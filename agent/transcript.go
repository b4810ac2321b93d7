package agent

import (
	"context"
	"fmt"
	"strings"

	"devgate/agent/model"
)

// tokensPerImage is about what endpoints count for a large one.
const tokensPerImage = 1500

// tokensOf estimates the tokens of messages.
func tokensOf(messages ...model.Message) int {
	tokens := 0
	for _, m := range messages {
		size := len(m.Text)
		for _, call := range m.ToolCalls {
			size += len(call.Name) + len(call.Arguments)
		}
		tokens += size/bytesPerToken + 4*(1+len(m.ToolCalls)) + tokensPerImage*len(m.Images)
	}
	return tokens
}

func tokensOfRequest(request model.Request) int {
	size := len(request.Instructions)
	for _, t := range request.Tools {
		size += len(t.Name) + len(t.Description) + len(t.Parameters)
	}
	return size/bytesPerToken + tokensOf(request.Messages...)
}

// bytesOf is about what messages take in memory.
func bytesOf(messages ...model.Message) int {
	size := 0
	for _, m := range messages {
		size += len(m.Text)
		for _, call := range m.ToolCalls {
			size += len(call.Arguments)
		}
		for _, image := range m.Images {
			size += len(image.Data)
		}
		if m.Extra != nil {
			size += len(m.Extra.Data)
		}
	}
	return size
}

// transcript writes messages as Markdown. Unless longest is 0, it cuts the texts that are not the user's to that.
func transcript(messages []model.Message, longest int) string {
	var text strings.Builder
	section := func(heading, body string, cut bool) {
		if cut && longest > 0 {
			body = ends(body, longest)
		}
		fmt.Fprintf(&text, "## %s\n\n%s\n\n", heading, strings.TrimRight(body, "\n"))
	}
	for _, m := range messages {
		switch {
		case m.Role == model.RoleUser:
			section("User", m.Text, false)
		case m.Role == model.RoleTool:
			section("Result of "+m.CallID, m.Text+strings.Repeat("\n[an image]", len(m.Images)), true)
		case m.Text != "":
			section("Agent", m.Text, true)
		}
		for _, call := range m.ToolCalls {
			section("Call "+call.ID+": "+call.Name, call.Arguments, true)
		}
	}
	return text.String()
}

// ends returns text, or if that has more than most bytes, its start and its end.
func ends(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(fmt.Sprintf("%s\n[%d bytes left out]\n%s", text[:most/2], len(text)-most/2*2, text[len(text)-most/2:]), "")
}

// keep saves text of the gateway's in the box for the agent to read, and returns the path. It lasts with the
// workspace, unless the agent's user cannot write there.
func (w *workspace) keep(ctx context.Context, name, text string) (string, error) {
	write := func(path, text string) error {
		return w.retry(ctx, func() error { return w.box.WriteFile(ctx, path, []byte(text)) })
	}
	folder := w.box.Home() + "/.devgate/runs/"
	path := folder + name
	err := write(folder+".gitignore", "*\n")
	if err == nil {
		err = write(path, text)
	}
	if err != nil && !isFatal(err) {
		path = "/tmp/devgate-" + name
		err = write(path, text)
	}
	return path, err
}
