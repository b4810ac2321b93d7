package chat

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"devgate/agent"
	"devgate/gateway/internal/view"
	"devgate/gateway/internal/view/lineedit"
	"devgate/internal/config"
)

const (
	// typingPause is how long the keys must rest before a question takes any, since a person who is in the middle of
	// a sentence has not read it.
	typingPause = 700 * time.Millisecond
	// replyPatience is how long the end waits for a terminal's reply, which the user's shell would otherwise get.
	replyPatience = 300 * time.Millisecond
)

// console is a terminal with a person at it, who can be asked for an approval. One goroutine uses it.
type console struct {
	view.Prompter
	// typed is closed at the end of input.
	typed   <-chan []byte
	decoder lineedit.Decoder
	lastKey time.Time
	// probes counts those sent, and replies those that the terminal has answered.
	probes, replies int

	// asked is the call that the question is about, or empty. Only once it is open do keys go to its reply.
	asked   string
	askedAt time.Time
	open    bool
	reply   lineedit.Editor
	// wake is when mayAnswer is worth another call.
	wake <-chan time.Time
}

// newConsole takes the keyboard until ctx ends. It gives peek the keys at once, also while output is stuck.
func newConsole(ctx context.Context, terminal *view.Terminal, p view.Prompter, peek func([]byte)) *console {
	typed, keys := make(chan []byte, 64), terminal.TakeInput()
	go func() { // ends with the session at the latest
		defer close(typed)
		for buffer := make([]byte, 4096); ; {
			n, err := keys.Read(buffer)
			if err != nil {
				return
			}
			peek(buffer[:n])
			select {
			case typed <- bytes.Clone(buffer[:n]):
			case <-ctx.Done():
				return
			}
		}
	}()
	k := &console{Prompter: p, typed: typed, decoder: lineedit.Decoder{Limit: agent.MaxTask}}
	k.probe()
	return k
}

func (k *console) probe() {
	if k.Control(lineedit.Probe) {
		k.probes++
	}
}

// decode returns the keys in what came from typed.
func (k *console) decode(data []byte) (keys []lineedit.Key) {
	all := k.decoder.Decode(data)
	for _, key := range all {
		if key.Kind == lineedit.Ready {
			k.replies = min(k.replies+1, k.probes)
		} else {
			keys = append(keys, key)
		}
	}
	if len(keys) > 0 || len(all) == 0 {
		k.lastKey = time.Now()
	}
	return keys
}

// settle waits for the replies that are on their way, before another reads the keyboard.
func (k *console) settle() {
	for patience := time.After(replyPatience); k.replies < k.probes; {
		select {
		case data, open := <-k.typed:
			if !open {
				return
			}
			k.decode(data)
		case <-patience:
			k.probes = k.replies
		}
	}
}

// ask starts the question about a call that has just been shown, or with "" withdraws it.
func (k *console) ask(call string) {
	k.asked, k.askedAt, k.open, k.reply, k.wake = call, time.Now(), false, lineedit.Editor{}, nil
	if call != "" {
		k.probe()
	}
}

// follow asks and withdraws as an event that has been shown calls for.
func (k *console) follow(event agent.Event) {
	switch {
	case event.Type == agent.ApprovalRequested:
		k.ask(event.Call)
	case event.Type == agent.ApprovalDecided, event.Type == agent.RunFinished && event.Status != agent.Waiting:
		k.ask("")
	}
}

// mayAnswer opens the question once no key from before it can still come. A terminal replies to the probe after it
// has shown the question, and the reply travels behind all earlier keys, however slow the link. With a terminal that
// never replies, only time tells.
func (k *console) mayAnswer() bool {
	if k.asked == "" || k.open || k.replies > 0 && k.replies < k.probes {
		return k.open
	}
	wait := typingPause - time.Since(k.lastKey)
	if k.replies == 0 {
		wait = max(wait, typingPause-time.Since(k.askedAt))
	}
	if k.open = wait <= 0 && len(k.typed) == 0; !k.open {
		k.wake = time.After(wait)
	}
	return k.open
}

const answerHint = "y: yes · n [REASON]: no · a: always, for this run · then Enter"

func (k *console) questionPrompt() view.Prompt {
	return view.Prompt{Label: "Allow? [y/n/a] ", Hint: answerHint, Text: k.reply.Text(), Cursor: k.reply.Cursor(), Alone: true}
}

// answers tells whether key belongs to the reply. A paste can be a reason, and never the answer.
func (k *console) answers(key lineedit.Key) bool {
	return k.open && (key.Kind != lineedit.Pasted || k.reply.Cursor() > 0)
}

// answer takes a key of the reply, and returns the decision that it completes, if any.
func (k *console) answer(key lineedit.Key) *agent.Decision {
	if key.Kind != lineedit.Enter {
		k.edit(&k.reply, key, agent.MaxInstructions)
		return nil
	}
	word, reason, _ := strings.Cut(strings.TrimSpace(k.reply.Take()), " ")
	switch word = strings.ToLower(word); {
	case strings.TrimRight(word, ",.:") == "no" || strings.TrimRight(word, ",.:") == "n":
		return &agent.Decision{Call: k.asked, Reason: strings.TrimSpace(reason)}
	case reason == "" && (word == "y" || word == "yes"):
		return &agent.Decision{Call: k.asked, Allow: true}
	case reason == "" && (word == "a" || word == "always"):
		return &agent.Decision{Call: k.asked, Allow: true, Always: true}
	}
	k.Notice("answer y for yes, n for no with any reason after it, or a for always in this run")
	return nil
}

func (k *console) edit(editor *lineedit.Editor, key lineedit.Key, limit int) {
	if key.Kind == lineedit.PastedTooMuch || len(editor.Text())+editor.Growth(key) > limit {
		k.Notice(fmt.Sprintf("that was left out, since the text would be over the limit of %v; put it in the box with sftp, and name the file",
			config.Size(limit)))
		return
	}
	editor.Press(key)
}

// followed is an event, or why no more come.
type followed struct {
	agent.Event
	err error
}

// eventsOf runs follow until ctx ends. Its last item is a RunFinished or an error.
func eventsOf(ctx context.Context, follow func(context.Context, func(agent.Event) error) (agent.Event, error)) <-chan followed {
	events := make(chan followed)
	send := func(item followed) error {
		select {
		case events <- item:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	go func() {
		if _, err := follow(ctx, func(event agent.Event) error { return send(followed{Event: event}) }); err != nil {
			_ = send(followed{err: err})
		}
	}()
	return events
}
