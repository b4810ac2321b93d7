package command

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/pflag"

	"devgate/agent"
	"devgate/devbox"
	"devgate/gateway/internal/lineedit"
	"devgate/internal/printable"
	"devgate/keys"
)

func chatCommand() spec {
	return spec{
		name: "chat", needs: keys.NeedPTY, summary: "Talk with the agent; a terminal and no command does the same.",
		define: func(flags *pflag.FlagSet) action {
			var q agent.Request
			flags.StringVar(&q.Conversation, "conversation", "default", "use the conversation `NAME` of the same box")
			flags.StringVar(&q.Template, "template", "", "should the box be new, make it from the template `NAME`")
			flags.StringVar(&q.Dir, "cwd", "", "work in `DIR`, from now on in this conversation")
			flags.StringVar(&q.Agent, "agent", "", "use the agent `NAME` from the gateway's config")
			flags.StringVar(&q.Model, "model", "", "use the model `NAME` from the gateway's config")
			return func(ctx context.Context, c *call) error { return c.chat(ctx, q) }
		},
	}
}

// chat is a conversation on a terminal. One goroutine owns it.
type chat struct {
	*console
	c *call
	// request is that of the next run, but for its task.
	request agent.Request
	window  devbox.Window
	draft   lineedit.Editor
	// queue has the lines that were sent and not yet acted on.
	queue []string
	// turn is the run that is shown, or nil.
	turn *turn
	// abort, unless nil, stops what during is doing.
	abort   func()
	decided *agent.Decision
	// stopping means that Ctrl-C is yet to stop the turn.
	stopping, leaving bool
}

const maxQueuedLines = 100

func (c *call) chat(ctx context.Context, request agent.Request) error {
	if c.Terminal == nil || c.json {
		return usageError("chat needs a terminal and has no JSON: use `ssh -t`, or in a script `run TASK`")
	}
	if err := c.checkNotEmpty("agent", "template", "conversation"); err != nil {
		return err
	}
	request.Ref, request.Key, request.Interactive = c.ref, c.Identity.Fingerprint, true
	request.Memory = !c.Identity.Restricted()
	if err := c.Runner.Vet(ctx, request); err != nil {
		return fmt.Errorf("%w\nThe boxes work without the agent: `ssh %s@GATEWAY` is a shell, and `help` lists the commands", err, c.ref.Thread)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The chat follows the size itself, since a shell needs it too.
	terminal := *c.Terminal
	terminal.Resized = nil
	ch := &chat{c: c, request: request, window: terminal.PTY.Window}
	ch.console = c.newConsole(ctx, c.newPrompter(c.Stdout, &terminal), func([]byte) {})
	ch.request.Progress = ch.lines(noStyle)
	ch.control(ansi.SetModeBracketedPaste)
	defer ch.leave()

	ch.print(bold, fmt.Sprintf("Chat on thread %s. /help lists the keys and commands.", c.ref.Thread))
	ch.loadHistory(ctx)
	ch.pickUp(ctx)
	for ctx.Err() == nil {
		switch {
		case ch.stopping:
			ch.stopping = false
			ch.stop(ctx)
		case ch.decided != nil:
			decision := *ch.decided
			ch.decided = nil
			ch.decide(ctx, decision)
		case ch.leaving:
			return nil
		case len(ch.queue) > 0 && ch.asked == "":
			line := ch.queue[0]
			ch.queue = ch.queue[1:]
			ch.submit(ctx, line)
		default:
			ch.await(ctx, nil)
		}
	}
	return context.Cause(ctx)
}

func (ch *chat) leave() {
	ch.quit()
	ch.settle()
	ch.control(ansi.ResetModeBracketedPaste)
	ch.close()
}

// await handles the next thing that happens, and reports whether that is the end of done. With done, the run's
// events wait.
func (ch *chat) await(ctx context.Context, done <-chan struct{}) bool {
	ch.showPrompt()
	var events <-chan followed
	var recheck <-chan time.Time
	gone, typed := ctx.Done(), ch.typed
	if done != nil {
		gone = nil
	} else if ch.turn != nil {
		if events = ch.turn.events; events == nil {
			recheck = time.After(time.Second)
		}
	}
	if ch.leaving {
		typed = nil
	}
	select {
	case data, open := <-typed:
		for _, key := range ch.decode(data) {
			ch.press(key)
		}
		ch.leaving = ch.leaving || !open
	case item := <-events:
		ch.show(item)
	case window := <-ch.c.Terminal.Resized:
		ch.resize(window)
	case <-recheck:
		ch.recheck(ctx)
	case <-ch.wake:
	case <-gone:
	case <-done:
		return true
	}
	return false
}

// during does something that may take long, while typing goes on and Ctrl-C can stop it.
func (ch *chat) during(ctx context.Context, do func(context.Context) error) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ch.abort = func() { cancel(errors.New(stoppedByUser)) }
	defer func() { ch.abort = nil }()
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = do(ctx)
	}()
	for !ch.await(ctx, done) {
		if ch.leaving {
			ch.abort()
		}
	}
	return err
}

func (ch *chat) resize(window devbox.Window) {
	ch.window = window
	if d, ok := ch.prompter.(*terminalDisplay); ok {
		d.change(func() { d.resize(window) })
		if ch.turn != nil {
			ch.stream("")
		}
	}
}

func (ch *chat) showPrompt() {
	p := prompt{label: "› ", text: ch.draft.Text(), cursor: ch.draft.Cursor(), hint: "Enter sends · Alt-Enter adds a line · Ctrl-D leaves"}
	switch {
	case ch.mayAnswer():
		p = ch.questionPrompt()
	case ch.turn != nil && len(ch.turn.unheard)+len(ch.turn.late) > 0:
		p.hint = "The agent gets your text after this step · Ctrl-C stops it now"
	case ch.turn != nil || ch.abort != nil:
		p.hint = "Type to steer · Ctrl-C stops"
	}
	ch.prompt(p)
}

func (ch *chat) press(key lineedit.Key) {
	editor := &ch.draft
	if ch.open {
		editor = &ch.reply
	}
	switch {
	case key.Kind == lineedit.Interrupt && (ch.turn != nil || ch.abort != nil):
		if ch.stopping = true; ch.abort != nil {
			ch.abort()
		}
		ch.giveBack(ch.queue...)
		ch.queue = nil
	case key.Kind == lineedit.Interrupt:
		ch.draft.Take()
	case key.Kind == lineedit.EndOrDelete && editor.Text() == "":
		ch.leaving = true
	case key.Kind == lineedit.ClearScreen:
		ch.prompt(prompt{})
		ch.control(ansi.EraseEntireScreen + ansi.CursorHomePosition)
	case ch.answers(key):
		if decision := ch.answer(key); decision != nil {
			ch.decided = decision
			ch.ask("")
		}
	case key.Kind != lineedit.Enter:
		ch.edit(&ch.draft, key, agent.MaxTask)
	case !ch.draft.Continue() && strings.TrimSpace(ch.draft.Text()) != "" && len(ch.queue) < maxQueuedLines:
		ch.queue = append(ch.queue, ch.draft.Take())
	}
}

// giveBack returns text that the agent never got to the editor.
func (ch *chat) giveBack(lines ...string) {
	if len(lines) == 0 {
		return
	}
	text := strings.Join(lines, "\n")
	if ch.draft.Text() != "" {
		text += "\n" + ch.draft.Text()
	}
	ch.draft.Set(text)
}

func (ch *chat) complain(err error) {
	if err != nil {
		ch.print(red, strings.Split(printable.Text("devgate: "+err.Error()), "\n")...)
	}
}
