package model_test

import (
	"net/http"
	"testing"

	"devgate/agent/model"
	"devgate/internal/testing/modeltest"
)

func TestEachEndpointGetsItsOwnKey(t *testing.T) {
	eachAPI(t, func(t *testing.T, api string) {
		t.Setenv("OPENAI_API_KEY", "leaked")
		servers, clients := map[string]*modeltest.Server{}, map[string]*model.Client{}
		for _, key := range []string{"key-a", "key-b"} {
			servers[key] = modeltest.New(t, modeltest.Text("ok"))
			cfg := servers[key].Model(api)
			cfg.APIKey = key
			clients[key] = quick(cfg)
		}
		for key, client := range clients {
			_, err := client.Complete(t.Context(), hello, model.Observer{})
			equal(t, err, nil)
			equal(t, servers[key].Requests()[0].Authorization, "Bearer "+key)
		}
	})
}

func TestErrorsInAResponsesStreamAreRetried(t *testing.T) {
	const half = `{"type":"response.output_text.delta","delta":"half"}`
	for name, first := range map[string]http.HandlerFunc{
		"an error event":  sse(half, `{"type":"error","code":"server_error","message":"oops"}`),
		"a named event":   answer(200, "data: "+half+"\n\nevent: error\ndata: overloaded\n\n"),
		"a failed answer": sse(half, `{"type":"response.failed","response":{"error":{"code":"rate_limit_exceeded","message":"Try again in 1ms."}}}`),
	} {
		t.Run(name, func(t *testing.T) {
			e := serve(t, first, ok["responses"])
			equal(t, complete(t, e.model("responses"), hello).Message.Text, "ok")
			equal(t, len(e.sent()), 2)
		})
	}
}

func TestEmptyReasoningAndAMessagesSignatureGoBack(t *testing.T) {
	e := serve(t, sse(delta(`"content":"ok","reasoning_content":"","extra_content":{"google":"signed"}`), stop))
	complete(t, e.model("chat"), after(t, complete(t, e.model("chat"), hello).Message))
	holds(t, e.sent()[1], `"reasoning_content":""`, `"extra_content":{"google":"signed"}`)
}

func TestResponsesCallMayHaveAnObjectAsArguments(t *testing.T) {
	e := serve(t, sse(output(`{"type":"function_call","call_id":"a","name":"f","arguments":{"p":1}}`)))
	equal(t, complete(t, e.model("responses"), hello).Message.ToolCalls, []model.ToolCall{{ID: "a", Name: "f", Arguments: `{"p":1}`}})
}
