package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
)

var responsesAPI = api{
	path:       "responses",
	body:       responsesBody,
	newDecoder: func(d *draft) decoder { return &responsesDecoder{draft: d} },
	optional:   "include",
	refusals:   []string{"encrypted content is not supported", "reasoning.encrypted_content", `"include"`, "'include'"},
}

// The types of the items that call a tool: with JSON, and with free text.
const (
	functionCall = "function_call"
	customCall   = "custom_tool_call"
)

// responsesExtra is the stored Extra.Data of this API.
type responsesExtra struct {
	// Items is the reply's output, which has to go back in its order and with its ids.
	// A call has only its type and id: the rest is in the message.
	Items []json.RawMessage `json:"items"`
}

// item is the part of an output item that is read here.
type item struct {
	Type, ID, Name, Phase string
	CallID                string `json:"call_id"`
	Arguments             arguments
	Input                 arguments
	Encrypted             string `json:"encrypted_content"`
	Content               []struct{ Type, Text, Refusal string }
}

func (it item) text() string {
	var text strings.Builder
	for _, part := range it.Content {
		text.WriteString(part.Text + part.Refusal)
	}
	return text.String()
}

func responsesBody(req Request) object {
	var input []any
	outputType := map[string]string{}
	for _, m := range req.Messages {
		switch m.Role {
		case RoleAssistant:
			calls := make([]object, len(m.ToolCalls))
			for i, call := range m.ToolCalls {
				calls[i] = callItem(call, req.Tools)
				outputType[call.ID] = fmt.Sprint(calls[i]["type"], "_output")
			}
			input = append(input, assistantItems(m, calls)...)
		case RoleTool:
			input = append(input, object{"type": outputType[m.CallID], "call_id": m.CallID, "output": inputContent(m)})
		default:
			input = append(input, object{"type": "message", "role": "user", "content": inputContent(m)})
		}
	}
	body := object{"input": input, "store": false, "include": []string{"reasoning.encrypted_content"}}
	if req.Instructions != "" {
		body["instructions"] = req.Instructions
	}
	var tools []object
	for _, tool := range req.Tools {
		if tool.FreeText != "" {
			tools = append(tools, object{"type": "custom", "name": tool.Name, "description": tool.Description})
			continue
		}
		function := tool.function()
		// Strict is this API's default, and makes every optional parameter required.
		function["type"], function["strict"] = "function", false
		tools = append(tools, function)
	}
	if tools != nil {
		body["tools"] = tools
	}
	return body
}

func inputContent(m Message) any {
	if len(m.Images) == 0 {
		return m.Text
	}
	var parts []object
	if m.Text != "" {
		parts = append(parts, object{"type": "input_text", "text": m.Text})
	}
	for _, image := range m.Images {
		parts = append(parts, object{"type": "input_image", "image_url": image.dataURL(), "detail": "auto"})
	}
	return parts
}

func assistantItems(m Message, calls []object) []any {
	if items, ok := originalItems(m, calls); ok {
		return items
	}
	var items []any
	if m.Text != "" {
		items = append(items, object{"type": "message", "role": "assistant", "content": m.Text})
	}
	for _, call := range calls {
		items = append(items, call)
	}
	return items
}

// originalItems returns m as the endpoint gave it, if that was kept and the caller has not edited m since.
func originalItems(m Message, calls []object) (items []any, ok bool) {
	var text strings.Builder
	for _, raw := range extraOf[responsesExtra](m).Items {
		var it item
		if json.Unmarshal(raw, &it) != nil {
			return nil, false
		}
		if it.Type == "message" {
			text.WriteString(it.text())
		}
		if it.Type != functionCall && it.Type != customCall {
			items = append(items, raw)
			continue
		}
		// An id belongs to one type of call, and the tool may have changed its type since.
		if len(calls) == 0 || calls[0]["type"] != it.Type {
			return nil, false
		}
		call := maps.Clone(calls[0])
		if it.ID != "" {
			call["id"] = it.ID
		}
		items, calls = append(items, call), calls[1:]
	}
	return items, len(calls) == 0 && text.String() == m.Text
}

func callItem(call ToolCall, tools []Tool) object {
	if text, ok := freeTextOf(call, tools); ok {
		return object{"type": customCall, "call_id": call.ID, "name": call.Name, "input": text}
	}
	return object{"type": functionCall, "call_id": call.ID, "name": call.Name, "arguments": call.Arguments}
}

type response struct {
	Status     string
	Error      json.RawMessage
	Output     []json.RawMessage
	Incomplete struct{ Reason string } `json:"incomplete_details"`
	Usage      struct {
		Input   int64 `json:"input_tokens"`
		Output  int64 `json:"output_tokens"`
		Details struct {
			Cached int64 `json:"cached_tokens"`
		} `json:"input_tokens_details"`
	}
}

type responsesDecoder struct {
	draft    *draft
	items    []json.RawMessage
	complete bool
}

func (r *responsesDecoder) event(data []byte) (bool, error) {
	if string(data) == "[DONE]" {
		return true, nil
	}
	var event struct {
		Type                         string
		Delta, Item, Response, Error json.RawMessage
	}
	if err := json.Unmarshal(data, &event); err != nil {
		return false, err
	}
	if event.Type == "error" || present(event.Error) {
		return false, reported(data)
	}
	switch event.Type {
	case "response.output_text.delta", "response.refusal.delta":
		var text string
		err := json.Unmarshal(event.Delta, &text)
		if r.draft.write(text); text != "" && event.Type == "response.refusal.delta" {
			r.draft.stop = StopRefused
		}
		return false, err
	case "response.output_item.done":
		if present(event.Item) {
			r.items = append(r.items, event.Item)
			r.draft.size += len(event.Item)
		}
	case "response.failed":
		return false, reported(event.Response)
	case "response.completed", "response.incomplete":
		err := r.whole(event.Response)
		r.complete = err == nil
		return true, err
	}
	return false, nil
}

func (r *responsesDecoder) whole(data []byte) error {
	var res response
	if err := json.Unmarshal(data, &res); err != nil {
		return err
	}
	if present(res.Error) || res.Status == "failed" {
		return reported(data)
	}
	if res.Status == "cancelled" {
		return &failure{kind: failed, text: "the response was cancelled"}
	}
	r.complete = res.Output != nil
	r.draft.usage = Usage{Input: res.Usage.Input, Cached: res.Usage.Details.Cached, Output: res.Usage.Output}
	if res.Incomplete.Reason == "content_filter" {
		r.draft.stop = StopFiltered
	} else if res.Status == "incomplete" {
		r.draft.stop = cmp.Or(r.draft.stop, StopLength)
	}
	// Some endpoints send the items only one by one, and some only at the end.
	if len(res.Output) >= len(r.items) {
		r.items = res.Output
	}
	return r.takeItems()
}

func (r *responsesDecoder) takeItems() error {
	var (
		kept          []json.RawMessage
		text          strings.Builder
		size, answer  int
		wanted, stale bool
	)
	for _, raw := range r.items {
		var it item
		if err := json.Unmarshal(raw, &it); err != nil {
			return err
		}
		size += len(raw)
		switch it.Type {
		case "reasoning":
			// With store=false, an item that is only an id cannot be sent back, nor the ids that depend on it.
			wanted, stale = true, stale || it.Encrypted == "" && it.text() == ""
			kept = append(kept, raw)
			continue
		case "message":
			wanted = wanted || it.Phase != ""
			text.WriteString(it.text())
			for _, part := range it.Content {
				if part.Type == "refusal" || part.Refusal != "" {
					r.draft.stop = StopRefused
				}
			}
		case functionCall, customCall:
			if it.Type == customCall {
				it.Arguments = freeTextArguments(it.Name, string(it.Input), r.draft.tools)
			}
			r.draft.calls = append(r.draft.calls, ToolCall{ID: it.CallID, Name: it.Name, Arguments: string(it.Arguments)})
			raw, _ = json.Marshal(object{"type": it.Type, "id": it.ID}) // Strings always encode.
		default:
			continue
		}
		kept = append(kept, raw)
		answer = len(kept)
	}
	if rest, ok := strings.CutPrefix(text.String(), r.draft.text.String()); ok {
		r.draft.write(rest)
	}
	r.draft.size, r.draft.callCount = max(r.draft.size, size), len(r.draft.calls)
	if wanted && !stale && answer > 0 {
		// Reasoning that nothing follows is refused.
		r.draft.extra = responsesExtra{Items: kept[:answer]}
	}
	return nil
}

func (r *responsesDecoder) finish() bool { return r.complete }
