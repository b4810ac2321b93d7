package agent

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"devgate/agent/internal/journal"
)

func TestAnswerGoesBackOnlyForWhatTheModelCanMend(t *testing.T) {
	r := startRig(t, "")
	for _, c := range []struct {
		schema, answer, want string
		requests             int
	}{
		{`{"type": "object"}`, `"text"`, "at the top level: got string", 1 + journal.MaxObjections},
		{`{"items": {"allOf": [{"minimum": 0}, {"maximum": 9}]}}`, "[" + strings.Repeat("1,", 300_000) + "1]", "use a simpler schema", 1},
	} {
		requests := 0
		r.reply = func(_ context.Context, w http.ResponseWriter, _ string) {
			requests++
			say(w, c.answer)
		}
		request := task("a", "answer")
		request.Schema = c.schema
		last := r.end(r.start(request))
		if last.Error == nil || last.Error.Code != CodeSchemaFailed || !strings.Contains(last.Error.Message, c.want) || requests != c.requests {
			t.Errorf("%s ends after %d requests with %v", c.schema, requests, last.Error)
		}
	}
}
