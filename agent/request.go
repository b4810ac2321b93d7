package agent

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"devgate/devbox"
	"devgate/internal/config"
	"devgate/internal/store"
)

// MaxTask is the most bytes that a task may have, with all that is attached to it.
const MaxTask = 4 << 20

// Request is a task and how to go about it. Only Ref and Task are needed.
type Request struct {
	Ref  devbox.Ref
	Task string
	// New starts the conversation afresh.
	New bool
	// Agent and Model are names from the config, and so is Template, which counts only for a new box.
	Agent, Model, Template string
	// TTL is the lifetime of a new box.
	TTL time.Duration
	// Dir is where the agent works, in place of the template's workdir. If the box has no such folder, that is an
	// error, unless DirIsHint.
	Dir       string
	DirIsHint bool
	// MaxTurns bounds the model's replies, in place of the agent's max_turns.
	MaxTurns int
	// Timeout includes the time that the box takes to start.
	Timeout time.Duration
	// Progress gets lines about the box, until Start returns.
	Progress io.Writer
}

// Attach returns a task with material from source after it.
func Attach(task, source, material string) string {
	return task + "\n\n<attachment source=" + strconv.Quote(source) + ">\n" +
		strings.TrimSuffix(strings.ToValidUTF8(material, "\ufffd"), "\n") + "\n</attachment>"
}

func (q Request) check() error {
	switch {
	case strings.TrimSpace(q.Task) == "":
		return errorf(CodeUsage, "the task is empty; say what the agent is to do")
	case len(q.Task) > MaxTask:
		return errorf(CodeUsage, "the task is over the limit of %v; put the material in the box as a file, and name that",
			config.Size(MaxTask))
	case !utf8.ValidString(q.Task):
		return errorf(CodeUsage, "the task is not UTF-8 text; convert it, as with iconv")
	}
	return nil
}

// plan checks all that can be checked without a box, so that a request which cannot work makes none.
func (r *Runner) plan(request Request) (*Run, error) {
	if err := request.check(); err != nil {
		return nil, err
	}
	request.Agent = cmp.Or(request.Agent, defaultName)
	settings, ok := r.config.Agents[request.Agent]
	if !ok {
		return nil, notFound("agent", request.Agent, r.config.Agents)
	}
	request.Model = cmp.Or(request.Model, settings.Model, defaultName)
	request.MaxTurns = cmp.Or(request.MaxTurns, settings.MaxTurns)
	if err := r.checkModel(request.Model); err != nil {
		return nil, err
	}
	if request.Progress == nil {
		request.Progress = io.Discard
	}
	run := &Run{
		runner: r, id: store.NewID(), request: request, settings: settings, client: r.clients[request.Model],
		conversation: conversationRef{request.Ref, defaultName}, released: make(chan struct{}),
	}
	run.ctx, run.cancel = context.WithCancelCause(r.ctx)
	if request.Timeout > 0 {
		timer := time.AfterFunc(request.Timeout, func() {
			run.cancel(errorf(CodeTimeout, "the run reached its limit of %v; `run` continues the conversation, and --timeout sets the limit",
				config.Duration(request.Timeout)))
		})
		context.AfterFunc(run.ctx, func() { timer.Stop() })
	}
	return run, nil
}

func (r *Runner) checkModel(name string) error {
	settings, ok := r.config.Models[name]
	switch {
	case len(r.config.Models) == 0:
		return errorf(CodeNoModel, "no model is configured; set OPENAI_API_KEY in the gateway's environment (for another "+
			"endpoint, also OPENAI_BASE_URL and DEVGATE_MODEL) or models.default in its config, and restart it")
	case !ok && name == defaultName:
		return errorf(CodeNoModel, "there is no default model; set models.default in the gateway's config, or give --model one of: %s",
			names(r.config.Models))
	case !ok:
		return notFound("model", name, r.config.Models)
	case settings.Problem != "":
		return errorf(CodeNoModel, "%s", settings.Problem)
	}
	return nil
}

func notFound[T any](kind, name string, entries map[string]T) error {
	return errorf(CodeNotFound, "%s %.140q does not exist; the %[1]ss are: %[3]s", kind, name, names(entries))
}

func names[T any](entries map[string]T) string {
	return strings.Join(slices.Sorted(maps.Keys(entries)), ", ")
}
