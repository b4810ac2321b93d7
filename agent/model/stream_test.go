package model_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"devgate/agent/model"
)

func TestParallelCallsStayApartInEveryDialect(t *testing.T) {
	part := func(head, name, args string) string {
		return `{` + head + `"function":{"name":"` + name + `","arguments":` + args + `}}`
	}
	const x, y, open, endX, endY = `"{\"p\":1}"`, `"{\"p\":2}"`, `"{\"p\":"`, `"1}"`, `"2}"`
	const a0, b0, b1, i0, i1 = `"index":0,"id":"a",`, `"index":0,"id":"b",`, `"index":1,"id":"b",`, `"index":0,`, `"index":1,`
	for name, parts := range map[string][]string{
		"interleaved":          {part(a0, "f", open), part(b1, "f", open), part(i0, "", endX), part(i1, "", endY)},
		"one index":            {part(a0, "f", x), part(b0, "f", y)},
		"one index, in pieces": {part(a0, "f", open), part(i0, "", endX), part(b0, "f", open), part(i0, "", endY)},
		"one index, no id":     {part(i0, "f", x), part(i0, "f", y)},
		"one id":               {part(a0, "f", x), part(i1+`"id":"a",`, "f", y)},
		"no index":             {part(`"id":"a",`, "f", x), part(`"id":"b",`, "f", y)},
		"no index, empty id":   {part(`"id":"",`, "f", x) + "," + part(`"id":"",`, "f", y)},
		"empty id and name":    {part(a0, "f", open), part(i0+`"id":"",`, "", endX), part(b1, "f", y), part(i1+`"id":"",`, "", `null`)},
		"repeated id and name": {part(a0, "f", open), part(a0, "f", endX), part(a0, "f", `""`), part(b1, "f", y)},
		"a new id each part":   {part(a0, "f", open), part(i0+`"id":"z",`, "", endX), part(b1, "f", y)},
		"arguments as objects": {part(a0, "f", `{"p":1}`), part(b1, "f", `{"p":2}`)},
	} {
		t.Run(name, func(t *testing.T) {
			var events []string
			for _, p := range parts {
				events = append(events, delta(`"tool_calls":[`+p+`]`))
			}
			e := serve(t, sse(append(events, stop, "[DONE]")...))
			reply := complete(t, e.model("chat"), hello)
			equal(t, reply.Stop, model.StopToolCalls)
			ids := map[string]bool{"": true}
			for _, m := range []model.Message{reply.Message, complete(t, e.model("chat"), after(t, reply.Message)).Message} {
				var got []string
				for _, call := range m.ToolCalls {
					got = append(got, call.Name+call.Arguments)
					if ids[call.ID] {
						t.Errorf("the id %q is empty or used twice", call.ID)
					}
					ids[call.ID] = true
				}
				equal(t, got, []string{`f{"p":1}`, `f{"p":2}`})
			}
		})
	}
}

func TestRepeatedUsageIsNotAddedUp(t *testing.T) {
	e := serve(t, sse(
		`{"choices":[{"delta":{"content":"a"}}],"usage":{"prompt_tokens":9,"completion_tokens":1}}`, stop,
		`{"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2,"prompt_cache_hit_tokens":4}}`, `{"usage":null}`, "[DONE]"))
	equal(t, complete(t, e.model("chat"), hello).Usage, model.Usage{Input: 9, Cached: 4, Output: 2})
}

func TestLooselyFormedRepliesAreRead(t *testing.T) {
	text := delta(`"content":"ok"`)
	for name, c := range map[string]struct {
		api    string
		answer http.HandlerFunc
	}{
		"no DONE":                {"chat", sse(text, stop)},
		"no finish reason":       {"chat", sse(text, "[DONE]")},
		"content in parts":       {"chat", sse(delta(`"content":[{"type":"thinking"},{"type":"text","text":"ok"}]`), stop)},
		"careless framing":       {"chat", answer(200, "\ufeff: ping\r\n\r\ndata:\r\n\r\ndata:"+text+"\r\n\r\ndata: "+stop)},
		"chat not streamed":      {"chat", answer(200, `{"choices":[{"message":{"content":"ok"}}]}`)},
		"responses not streamed": {"responses", answer(200, `{"status":"completed","error":null,"output":[`+okItem+`]}`)},
		"items only one by one":  {"responses", sse(`{"type":"response.output_item.done","item":`+okItem+`}`, output())},
		"unknown events":         {"responses", sse(`{"type":"response.new","delta":{"a":1}}`, completed)},
	} {
		t.Run(name, func(t *testing.T) {
			e := serve(t, c.answer)
			seen := ""
			reply, err := quick(e.model(c.api)).Complete(t.Context(), hello, model.Observer{Text: func(d string) { seen += d }})
			equal(t, err, nil)
			equal(t, reply, model.Reply{Message: model.Message{Role: model.RoleAssistant, Text: "ok"}, Stop: model.StopEnd})
			equal(t, seen, "ok")
		})
	}
}

func TestUnstreamedCallsAreRead(t *testing.T) {
	e := serve(t, answer(200, `{"choices":[{"message":{"content":null,"tool_calls":[
		{"id":"a","function":{"name":"f","arguments":""}},{"id":"b","function":{"name":"f","arguments":"{\"cut"}}]}}]}`))
	equal(t, complete(t, e.model("chat"), hello).Message.ToolCalls,
		[]model.ToolCall{{ID: "a", Name: "f", Arguments: "{}"}, {ID: "b", Name: "f", Arguments: `{"cut`}})
}

func TestFilteredReplySaysSo(t *testing.T) {
	for api, event := range map[string]string{
		"chat":      `{"choices":[{"finish_reason":"content_filter"}]}`,
		"responses": `{"type":"response.incomplete","response":{"status":"incomplete","incomplete_details":{"reason":"content_filter"}}}`,
	} {
		equal(t, complete(t, serve(t, sse(event)).model(api), hello).Stop, model.StopFiltered)
	}
}

func TestRefusalSaysSo(t *testing.T) {
	for _, c := range []struct {
		api    string
		answer http.HandlerFunc
	}{
		{"chat", sse(delta(`"refusal":"no"`), stop)},
		{"chat", sse(delta(`"content":"no"`), `{"choices":[{"finish_reason":"refusal"}]}`)},
		{"chat", answer(200, `{"choices":[{"message":{"content":null,"refusal":"no"},"finish_reason":"length"}]}`)},
		{"responses", sse(`{"type":"response.refusal.delta","delta":"no"}`, output())},
		{"responses", answer(200, `{"status":"completed","output":[{"type":"message","content":[{"type":"refusal","refusal":"no"}]}]}`)},
	} {
		equal(t, complete(t, serve(t, c.answer).model(c.api), hello),
			model.Reply{Message: model.Message{Role: model.RoleAssistant, Text: "no"}, Stop: model.StopRefused})
	}
}

func TestEndlessReplyIsEnded(t *testing.T) {
	block := strings.Repeat("x", 1<<20)
	event := func(data string) string { return "data: " + data + "\n\n" }
	for name, c := range map[string]struct{ api, start, repeated string }{
		"text":           {"chat", "", event(delta(`"content":"` + block + `"`))},
		"reasoning":      {"chat", "", event(delta(`"reasoning_content":"` + block + `"`))},
		"arguments":      {"chat", "", event(delta(`"tool_calls":[{"function":{"arguments":"` + block + `"}}]`))},
		"calls":          {"chat", "", event(delta(`"tool_calls":[{"function":{"name":"f","arguments":"{}"}}]`))},
		"one event":      {"chat", "", "data: " + block + "\n"},
		"JSON":           {"chat", `{"a":"`, block},
		"responses text": {"responses", "", event(`{"type":"response.output_text.delta","delta":"` + block + `"}`)},
	} {
		t.Run(name, func(t *testing.T) {
			e := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				for _, err := io.WriteString(w, c.start); err == nil; {
					_, err = io.WriteString(w, c.repeated)
				}
			})
			holds(t, failure(t, e.model(c.api)).Error(), "too large", "8 MiB")
			equal(t, len(e.sent()), 1)
		})
	}
}
