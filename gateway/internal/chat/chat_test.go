package chat

import (
	"testing"

	"devgate/agent"
)

func TestTheGreetingNamesWhatIsNotTheDefault(t *testing.T) {
	for chosen, want := range map[agent.Choices]string{
		{}:                                   "Chat on thread main",
		{Agent: "default", Model: "default"}: "Chat on thread main",
		{Agent: "careful", Model: "big", Dir: "a\x1b"}: "Chat on thread main, agent careful, model big, in a\ufffd",
	} {
		if got := greeting("main", chosen); got != want+". /help lists the keys and commands." {
			t.Errorf("%+v gives %q", chosen, got)
		}
	}
}
