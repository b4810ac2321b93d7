package command

import (
	"bytes"
	"context"
	"fmt"

	"devgate/agent"
	"devgate/internal/printable"
)

const ctrlC = 3

// followAsking shows a run to its end, and asks for the approvals that it needs.
func (c *call) followAsking(ctx context.Context, run *agent.Run, quiet bool) (agent.Event, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	k := c.newConsole(ctx, c.newPrompter(c.Stderr, c.Terminal), func(keys []byte) {
		if bytes.IndexByte(keys, ctrlC) >= 0 {
			run.Cancel("the client interrupted it")
		}
	})
	defer k.close()
	progress, events, typed := newProgress(k, run.ID(), c.ref.Thread), eventsOf(ctx, run.Follow), k.typed
	for {
		select {
		case item := <-events:
			if item.err != nil {
				return agent.Event{}, item.err
			}
			if k.open && (item.Type == agent.ApprovalDecided || item.Type == agent.RunFinished) {
				k.prompt(prompt{})
			}
			if !quiet || item.Type == agent.ApprovalRequested {
				progress.show(item.Event)
			}
			if item.Type == agent.RunFinished {
				k.settle()
				k.close()
				return item.Event, printAnswer(c.Stdout, item.Output)
			}
			k.follow(item.Event)
		case data, open := <-typed:
			if !open {
				typed = nil
			}
			c.answerWith(k, run, data)
		case <-k.wake:
		}
		if k.asked != "" && typed == nil {
			k.ask("")
			k.prompt(prompt{})
			k.notice(fmt.Sprintf("stdin has ended, so answer with `runs approve %s` or `runs deny %[1]s`", run.ID()))
		}
		if k.mayAnswer() {
			k.prompt(k.questionPrompt())
		}
	}
}

// answerWith gives the question those keys that are for it, and drops the others.
func (c *call) answerWith(k *console, run *agent.Run, data []byte) {
	for _, key := range k.decode(data) {
		if !k.answers(key) {
			continue
		}
		decision := k.answer(key)
		if decision == nil {
			continue
		}
		err := c.enter(c.name, c.ref.Thread)
		if err == nil {
			err = run.Decide(*decision)
		}
		if err != nil {
			k.notice(printable.Line(err.Error()))
			continue
		}
		k.ask("")
		k.prompt(prompt{})
	}
}
