package model

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

var chatAPI = api{
	path:       "chat/completions",
	body:       chatBody,
	newDecoder: func(d *draft) decoder { return &chatDecoder{draft: d} },
	optional:   "stream_options",
	refusals:   []string{"stream_options", "include_usage"},
}

// chatExtra is the stored Extra.Data of this API.
type chatExtra struct {
	// Reasoning is for DeepSeek, which wants the field back even if it is empty.
	Reasoning *string `json:"reasoning_content,omitempty"`
	// Content and Calls hold Gemini's signatures; Calls goes by the call's position.
	Content json.RawMessage         `json:"extra_content,omitempty"`
	Calls   map[int]json.RawMessage `json:"calls,omitempty"`
}

func chatBody(req Request) object {
	var messages []object
	if req.Instructions != "" {
		messages = append(messages, object{"role": "system", "content": req.Instructions})
	}
	var images []Image
	for i, m := range req.Messages {
		switch m.Role {
		case RoleAssistant:
			messages = append(messages, chatAssistant(m))
		case RoleTool:
			messages = append(messages, object{"role": "tool", "tool_call_id": m.CallID, "content": m.Text})
			// A result cannot hold images here, and nothing may come between results.
			images = append(images, m.Images...)
			if len(images) > 0 && (i+1 == len(req.Messages) || req.Messages[i+1].Role != RoleTool) {
				messages = append(messages, chatUser("The images from the tool results above:", images))
				images = nil
			}
		default:
			messages = append(messages, chatUser(m.Text, m.Images))
		}
	}
	body := object{"messages": messages, "stream_options": object{"include_usage": true}}
	var tools []object
	for _, tool := range req.Tools {
		tools = append(tools, object{"type": "function", "function": tool.function()})
	}
	if tools != nil {
		body["tools"] = tools
	}
	return body
}

func chatUser(text string, images []Image) object {
	if len(images) == 0 {
		return object{"role": "user", "content": text}
	}
	var parts []object
	if text != "" {
		parts = append(parts, object{"type": "text", "text": text})
	}
	for _, image := range images {
		parts = append(parts, object{"type": "image_url", "image_url": object{"url": image.dataURL()}})
	}
	return object{"role": "user", "content": parts}
}

func chatAssistant(m Message) object {
	message := object{"role": "assistant", "content": nil}
	if m.Text != "" {
		message["content"] = m.Text
	}
	extra := extraOf[chatExtra](m)
	if extra.Reasoning != nil {
		message["reasoning_content"] = extra.Reasoning
	}
	if present(extra.Content) {
		message["extra_content"] = extra.Content
	}
	var calls []object
	for i, call := range m.ToolCalls {
		calls = append(calls, object{"id": call.ID, "type": "function", "function": object{"name": call.Name, "arguments": call.Arguments}})
		if present(extra.Calls[i]) {
			calls[i]["extra_content"] = extra.Calls[i]
		}
	}
	if calls != nil {
		message["tool_calls"] = calls
	}
	return message
}

type chatChunk struct {
	Error   json.RawMessage
	Choices []struct {
		Delta        *chatDelta
		Message      chatDelta
		FinishReason string `json:"finish_reason"`
	}
	Usage struct {
		Input     int64 `json:"prompt_tokens"`
		Output    int64 `json:"completion_tokens"`
		CacheHits int64 `json:"prompt_cache_hit_tokens"` // DeepSeek
		Details   struct {
			Cached int64 `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

type chatDelta struct {
	Content   chatText
	Refusal   string
	Reasoning *string         `json:"reasoning_content"`
	Extra     json.RawMessage `json:"extra_content"`
	ToolCalls []callDelta     `json:"tool_calls"`
}

type callDelta struct {
	Index    *int
	ID       string
	Extra    json.RawMessage `json:"extra_content"`
	Function struct {
		Name      string
		Arguments arguments
	}
}

// chatText is content, which Mistral can send as a list of parts.
type chatText string

func (t *chatText) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(t))
	}
	var parts []struct{ Text string }
	err := json.Unmarshal(data, &parts)
	var text strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	*t = chatText(text.String())
	return err
}

type chatDecoder struct {
	draft     *draft
	calls     []*chatCall
	reasoning *strings.Builder
	extra     json.RawMessage
	complete  bool
}

type chatCall struct {
	index     *int
	id, name  string
	arguments []byte
	extra     json.RawMessage
}

func (c *chatDecoder) event(data []byte) (bool, error) {
	if string(data) == "[DONE]" {
		// Some endpoints give no finish reason.
		c.complete = c.complete || c.draft.text.Len() > 0 || len(c.calls) > 0
		return true, nil
	}
	return false, c.add(data, true)
}

func (c *chatDecoder) whole(data []byte) error { return c.add(data, false) }

func (c *chatDecoder) add(data []byte, streamed bool) error {
	var chunk chatChunk
	if err := json.Unmarshal(data, &chunk); err != nil {
		return err
	}
	if present(chunk.Error) {
		return reported(data)
	}
	// Usage is a running total, which some endpoints repeat in every chunk.
	if u := chunk.Usage; u.Input > 0 || u.Output > 0 {
		c.draft.usage = Usage{Input: u.Input, Cached: max(u.Details.Cached, u.CacheHits), Output: u.Output}
	}
	if len(chunk.Choices) == 0 {
		return nil
	}
	choice := chunk.Choices[0]
	delta := choice.Delta
	if !streamed || delta == nil && c.draft.size == 0 {
		delta = &choice.Message
	}
	if delta != nil {
		c.addDelta(delta, delta == choice.Delta)
	}
	// Gemini adds the filter's name after a colon.
	switch reason, _, _ := strings.Cut(strings.ToLower(choice.FinishReason), ":"); reason {
	case "length", "max_tokens", "model_length":
		c.draft.stop = cmp.Or(c.draft.stop, StopLength)
	case "content_filter", "content_filtered", "guardrail_intervened", "safety", "recitation", "prohibited_content", "sensitive":
		c.draft.stop = StopFiltered
	case "refusal":
		c.draft.stop = StopRefused
	case "error", "abort", "insufficient_system_resource":
		return &failure{kind: failed, text: "finish reason " + choice.FinishReason}
	}
	c.complete = c.complete || choice.FinishReason != "" || !streamed
	return nil
}

func (c *chatDecoder) addDelta(delta *chatDelta, partial bool) {
	c.draft.write(string(delta.Content) + delta.Refusal)
	if delta.Refusal != "" {
		c.draft.stop = StopRefused
	}
	if delta.Reasoning != nil {
		c.reasoning = cmp.Or(c.reasoning, &strings.Builder{})
		c.reasoning.WriteString(*delta.Reasoning)
		c.draft.size += len(*delta.Reasoning)
	}
	if present(delta.Extra) {
		c.extra = delta.Extra
		c.draft.size += len(delta.Extra)
	}
	for _, part := range delta.ToolCalls {
		call := c.continued(part)
		if call == nil || !partial {
			call = &chatCall{index: part.Index}
			c.calls = append(c.calls, call)
			c.draft.callCount++
		}
		call.id, call.name = cmp.Or(call.id, part.ID), cmp.Or(call.name, part.Function.Name)
		call.arguments = append(call.arguments, part.Function.Arguments...)
		if present(part.Extra) {
			call.extra = part.Extra
		}
		c.draft.size += len(part.ID) + len(part.Function.Name) + len(part.Function.Arguments) + len(part.Extra)
		if c.draft.tooLarge() {
			return
		}
	}
}

// continued returns the call that part adds to, or nil if it starts one. No field can be trusted alone:
// Ollama gives parallel calls one index, Gemini gives no index and at times no id, DashScope continues a call
// with an empty id and name, and others repeat both in every part.
func (c *chatDecoder) continued(part callDelta) *chatCall {
	name, args := part.Function.Name, strings.TrimSpace(string(part.Function.Arguments))
	for _, call := range slices.Backward(c.calls) {
		if part.Index != nil && call.index != nil && *part.Index != *call.index {
			continue
		}
		if part.ID != "" && call.id != "" && part.ID != call.id && (name != "" || part.Index == nil) {
			continue
		}
		if name == "" || call.name == "" {
			return call
		}
		if name != call.name || strings.HasPrefix(args, "{") && json.Valid(call.arguments) {
			return nil
		}
		return call
	}
	return nil
}

func (c *chatDecoder) finish() bool {
	extra := chatExtra{Content: c.extra, Calls: map[int]json.RawMessage{}}
	for i, call := range c.calls {
		c.draft.calls = append(c.draft.calls, ToolCall{ID: call.id, Name: call.name, Arguments: string(call.arguments)})
		if call.extra != nil {
			extra.Calls[i] = call.extra
		}
	}
	if c.reasoning != nil {
		extra.Reasoning = new(c.reasoning.String())
	}
	if extra.Reasoning != nil || extra.Content != nil || len(extra.Calls) > 0 {
		c.draft.extra = extra
	}
	return c.complete
}
