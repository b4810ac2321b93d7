package mcpclient

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"devgate/agent/model"
	"devgate/internal/config"
)

// Tool is one of a server's tools.
type Tool struct {
	Name, Description string
	// Schema is that of an object with properties, because endpoints refuse any other.
	Schema json.RawMessage
	// id is the name as the server has it.
	id string
}

// Result is what a tool returned. The images are not checked.
type Result struct {
	Text   string
	Images []model.Image
	Failed bool
}

func (c *Client) tool(listed *sdk.Tool) Tool {
	schema := map[string]any{}
	if given, ok := c.scrub(listed.InputSchema).(map[string]any); ok {
		schema = given
	}
	if _, ok := schema["properties"].(map[string]any); !ok {
		schema["properties"] = map[string]any{}
	}
	schema["type"] = "object"
	return Tool{
		id: listed.Name, Name: c.credentials.Replace(listed.Name), Schema: encode(schema),
		Description: c.credentials.Replace(cmp.Or(listed.Description, listed.Title)),
	}
}

// scrub copies decoded JSON without the credentials.
func (c *Client) scrub(value any) any {
	switch value := value.(type) {
	case string:
		return c.credentials.Replace(value)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = c.scrub(item)
		}
		return items
	case map[string]any:
		fields := map[string]any{}
		for key, field := range value {
			fields[c.credentials.Replace(key)] = c.scrub(field)
		}
		return fields
	}
	return value
}

func encode(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came from JSON
	return bytes.TrimSpace(text.Bytes())
}

// decode returns nil for what is not JSON.
func decode(text string) (value any) {
	_ = json.Unmarshal([]byte(text), &value)
	return value
}

func (c *Client) result(reply *sdk.CallToolResult) Result {
	r := Result{Failed: reply.IsError}
	var texts []string
	for _, content := range reply.Content {
		switch content := content.(type) {
		case *sdk.TextContent:
			texts = append(texts, content.Text)
		case *sdk.ImageContent:
			r.Images = append(r.Images, model.Image{Data: content.Data})
		case *sdk.ResourceLink:
			texts = append(texts, strings.TrimSpace(fmt.Sprintf("[resource %s: %s] %s", content.Name, content.URI, content.Description)))
		case *sdk.EmbeddedResource:
			switch resource := cmp.Or(content.Resource, &sdk.ResourceContents{}); {
			case resource.Blob == nil:
				texts = append(texts, fmt.Sprintf("[resource %s]\n%s", resource.URI, resource.Text))
			case strings.HasPrefix(resource.MIMEType, "image/"):
				r.Images = append(r.Images, model.Image{Data: resource.Blob})
			default:
				texts = append(texts, fmt.Sprintf("[resource %s is left out: %d bytes of %s]", resource.URI, len(resource.Blob), resource.MIMEType))
			}
		default:
			texts = append(texts, "[content that is neither text nor an image is left out]")
		}
	}
	// Servers are advised to repeat it as text.
	structured := string(encode(reply.StructuredContent))
	value := decode(structured)
	repeats := func(text string) bool {
		return reflect.DeepEqual(decode(text), value) || reflect.DeepEqual(map[string]any{"result": text}, value)
	}
	if value != nil && !slices.ContainsFunc(texts, repeats) {
		texts = append(texts, structured)
	}
	r.Text = c.credentials.Replace(strings.Join(texts, "\n"))
	return r
}

// secretsOf returns what hides a server's credentials, and what also hides the other settings that may hold one.
func secretsOf(server config.MCPServer) (credentials, private *strings.Replacer) {
	secrets := slices.Collect(maps.Values(server.Credentials))
	others := slices.Concat(slices.Collect(maps.Values(server.Headers)), slices.Collect(maps.Values(server.Env)))
	if server.BesideGateway() {
		others = append(others, server.URL)
	}
	if u, err := url.Parse(server.URL); err == nil {
		others = append(others, u.RawQuery)
	}
	// Shorter settings are words such as "true", and hiding those would garble every message.
	others = slices.DeleteFunc(others, func(value string) bool { return len(value) < 12 })
	return hider(secrets), hider(slices.Concat(secrets, others))
}

func hider(secrets []string) *strings.Replacer {
	var forms, pairs []string
	for _, secret := range secrets {
		quoted, _ := json.Marshal(secret) // never fails
		forms = append(forms, secret, url.QueryEscape(secret))
		for _, quoted := range []string{string(quoted), string(encode(secret)), strconv.Quote(secret)} {
			forms = append(forms, quoted[1:len(quoted)-1])
		}
		if words := strings.Fields(secret); len(words) == 2 { // as in "Bearer TOKEN"
			forms = append(forms, words[1])
		}
	}
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) })
	for _, form := range forms {
		if len(form) >= 4 {
			pairs = append(pairs, form, "[hidden]")
		}
	}
	return strings.NewReplacer(pairs...)
}
