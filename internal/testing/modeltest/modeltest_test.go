package modeltest

import (
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

func TestOpenAIsClientReadsBothStreams(t *testing.T) {
	reply := Call("ls", object{"path": "."})
	reply.Text = "looking"
	s := New(t, Forever(Func(func(Request) Reply { return reply })))
	client := openai.NewClient(option.WithBaseURL(s.URL), option.WithAPIKey(Key))
	const want = `looking ls {"path":"."}`

	chat := client.Chat.Completions.NewStreaming(t.Context(),
		openai.ChatCompletionNewParams{Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")}})
	defer chat.Close()
	var sum openai.ChatCompletionAccumulator
	for chat.Next() {
		sum.AddChunk(chat.Current())
	}
	if err := chat.Err(); err != nil {
		t.Fatal(err)
	}
	m := sum.Choices[0].Message
	if got := m.Content + " " + m.ToolCalls[0].Function.Name + " " + m.ToolCalls[0].Function.Arguments; got != want {
		t.Errorf("chat gave %s", got)
	}

	input := responses.ResponseInputParam{responses.ResponseInputItemParamOfMessage("hi", responses.EasyInputMessageRoleUser)}
	stream := client.Responses.NewStreaming(t.Context(), responses.ResponseNewParams{Input: responses.ResponseNewParamsInputUnion{OfInputItemList: input}})
	defer stream.Close()
	var last responses.Response
	for stream.Next() {
		last = stream.Current().Response
	}
	if err := stream.Err(); err != nil {
		t.Fatal(err)
	}
	call := last.Output[1].AsFunctionCall()
	if got := last.OutputText() + " " + call.Name + " " + call.Arguments; got != want {
		t.Errorf("responses gave %s", got)
	}
}

func TestCallsAndResultsMustPair(t *testing.T) {
	const (
		chatCall   = `{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"f","arguments":"{}"}}]}`
		chatResult = `{"role":"tool","tool_call_id":"a","content":"x"}`
		call       = `{"type":"function_call","call_id":"a","name":"f","arguments":"{}"}`
		result     = `{"type":"function_call_output","call_id":"a","output":"x"}`
		user       = `{"role":"user","content":"x"}`
	)
	s := New(t, Forever(Text("ok")))
	for _, api := range [][4]string{{"/chat/completions", "messages", chatCall, chatResult}, {"/responses", "input", call, result}} {
		call, result := api[2], api[3]
		for history, want := range map[string]int{call + "," + result: 200, call: 400, call + "," + user: 400, result: 400} {
			res, err := http.Post(s.URL+api[0], "application/json", strings.NewReader(`{"`+api[1]+`":[`+history+`]}`))
			if err != nil {
				t.Fatal(err)
			}
			res.Body.Close()
			if res.StatusCode != want {
				t.Errorf("%s got %d, want %d", history, res.StatusCode, want)
			}
		}
	}
}
