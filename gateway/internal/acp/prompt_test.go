package acp

import (
	"errors"
	"testing"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/agent"
)

func TestAnEditorIsNotToldToResumeARun(t *testing.T) {
	for message, want := range map[string]string{
		"it stopped; `runs resume last` starts it and goes on":                                  "it stopped",
		"no answer; use other words, or ask again with `runs resume last`, which takes --model": "no answer; use other words",
		"full; it is too long, so try `runs resume last`, which takes --model, or `run --new`":  "full; it is too long",
		"it failed; try again": "it failed; try again",
	} {
		_, err := respond(t.Context(), &agent.Error{Code: agent.CodeModelFailed, Message: message})
		if got, ok := errors.AsType[*sdk.RequestError](err); !ok || got.Message != want {
			t.Errorf("%q becomes %v", message, err)
		}
	}
}
