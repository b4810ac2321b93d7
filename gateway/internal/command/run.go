package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"devgate/agent"
	"devgate/internal/config"
	"devgate/keys"
)

func runCommand() spec {
	return spec{
		name: "run", usage: "TASK", text: true, anyThread: true, define: defineRun,
		summary: "Give the agent a task; with - as TASK, stdin is the task.",
	}
}

type runOptions struct {
	request       agent.Request
	timeout, wait config.Duration
	ttl           *config.Lifetime
	stdin, quiet  bool
	// from is the value of --request.
	from string
}

func defineRun(flags *pflag.FlagSet) action {
	var o runOptions
	q := &o.request
	flags.BoolVar(&o.stdin, "stdin", false, "attach stdin to the task")
	flags.StringVar(&o.from, "request", "", "with `-`, stdin is one JSON object with the task and any flags")
	flags.BoolVar(&q.New, "new", false, "start the conversation afresh")
	flags.StringVar(&q.Conversation, "conversation", "", "use the conversation `NAME` of the same box")
	flags.StringVar(&q.Template, "template", "", "should the box be new, make it from the template `NAME`")
	o.ttl = ttlFlag(flags)
	flags.BoolVar(&q.Alone, "rm", false, "use a box for this run alone, and keep its files as a snapshot named after the run")
	flags.StringVar(&q.Dir, "cwd", "", "work in `DIR`, from now on in this conversation")
	flags.StringVar(&q.Agent, "agent", "", "use the agent `NAME` from the gateway's config")
	flags.StringVar(&q.InstructionsFile, "instructions", "", "give the agent more instructions from `FILE` in the box")
	flags.StringVar(&q.SchemaFile, "schema", "", "have the answer satisfy the JSON Schema in `FILE` in the box")
	flags.StringVar(&q.Terminal, "term", "", "let the agent read and type in your terminal `NAME`")
	o.defineShared(flags)
	flags.StringVar(&q.Check, "check", "", "succeed only if `COMMAND` exits with 0; it is the last flag, and goes up to \" -- \"")
	takesText(flags, "check")
	return o.run
}

// defineShared adds the flags that `runs resume` has too.
func (o *runOptions) defineShared(flags *pflag.FlagSet) {
	q := &o.request
	flags.StringVar(&q.Model, "model", "", "use the model `NAME` from the gateway's config")
	flags.IntVar(&q.MaxTurns, "max-turns", 0, "stop after `N` replies of the model")
	flags.Int64Var(&q.MaxTokens, "max-tokens", 0, "stop once `N` tokens are used, in and out")
	flags.Var(&o.timeout, "timeout", "stop after `DURATION`, such as 90s or 30m")
	flags.Var(&o.wait, "wait", "if the conversation has a run, queue for up to `DURATION`")
	flags.BoolVar(&q.Detached, "detach", false, "print the run's id and return; the run goes on")
	flags.BoolVar(&o.quiet, "quiet", false, "show no progress")
}

// complete checks the shared flags, and puts them in the request.
func (o *runOptions) complete(ctx context.Context, c *call) error {
	q := &o.request
	for flag, value := range map[string]int64{"max-turns": int64(q.MaxTurns), "max-tokens": q.MaxTokens} {
		if c.flags.Changed(flag) && value < 1 {
			return usageError("--%s must be at least 1", flag)
		}
	}
	q.Key, q.Memory = c.Identity.Fingerprint, !c.Identity.Restricted()
	q.Timeout, q.Wait, q.Progress = time.Duration(o.timeout), time.Duration(o.wait), c.Stderr
	readsStdin := o.stdin || o.from != "" || c.name == "run" && strings.TrimSpace(c.text) == "-"
	q.Interactive = c.Terminal.hasPerson() && !q.Detached && !c.json && !readsStdin
	return c.Keys.Remember(ctx, c.Identity)
}

func (o *runOptions) run(ctx context.Context, c *call) error {
	if err := o.prepare(ctx, c); err != nil {
		c.runNotGiven(ctx, err)
		return c.notStarted(err)
	}
	run, err := c.Runner.Start(ctx, o.request)
	return o.follow(ctx, c, run, err)
}

// runNotGiven keeps `last` from standing for the run before a `run` that fails on its way to the runner.
func (c *call) runNotGiven(ctx context.Context, cause error) {
	if code := classify(cause).code; code != "refused" && c.enter("run", c.flags.Lookup("thread").Value.String()) == nil {
		c.Runner.NoteFailedStart(ctx, c.ref, &agent.Error{Code: agent.Code(code), Message: cause.Error()})
	}
}

// checkNotEmpty keeps an unset variable in a script from turning a safeguard off.
func (c *call) checkNotEmpty(flags ...string) error {
	for _, flag := range flags {
		if c.flags.Changed(flag) && strings.TrimSpace(c.flags.Lookup(flag).Value.String()) == "" {
			return usageError("--%s is empty; give it a value, or leave it out", flag)
		}
	}
	return nil
}

// prepare completes the request.
func (o *runOptions) prepare(ctx context.Context, c *call) error {
	q := &o.request
	var err error
	// A request can name the thread.
	if c.flags.Changed("request") {
		err = o.readRequest(ctx, c)
	} else if err = c.enter(c.name, c.ref.Thread); err == nil {
		q.Task, err = c.readTask(ctx, o.stdin)
	}
	err = cmp.Or(err, o.complete(ctx, c), c.checkNotEmpty("check", "schema", "instructions", "term", "conversation", "agent", "template"))
	if err != nil {
		return err
	}
	if q.Terminal != "" {
		if err := c.permit(keys.Act{Name: "run --term", Needs: keys.NeedPTY}); err != nil {
			return err
		}
	}
	if q.Alone {
		if err := c.enter("run", agent.AloneRef(c.ref).Thread); err != nil {
			return err
		}
	}
	q.Ref, q.TTL = c.ref, time.Duration(*o.ttl)
	return nil
}

var errNotFollowed = errors.New("the client stopped reading")

// follow shows a run to its end, or err if it did not start.
func (o *runOptions) follow(ctx context.Context, c *call, run *agent.Run, err error) error {
	switch {
	case err != nil:
		return c.notStarted(err)
	case o.request.Detached && c.json:
		return c.printJSON(map[string]any{"type": agent.RunStarted, "run": run.ID(), "id": run.ID(), "thread": c.ref.Thread})
	case o.request.Detached:
		_, err := fmt.Fprintln(c.Stdout, run.ID())
		return err
	}
	if run.Detached() { // from before it waited for an approval
		view := c.newRunView(run.ID(), o.quiet)
		last, err := run.Follow(ctx, view.show)
		view.close()
		return cmp.Or(err, c.runStatus(last))
	}
	// Also while this goroutine is stuck in a write to the client.
	leave := func() { run.Cancel(cmp.Or(context.Cause(ctx), errNotFollowed).Error()) }
	defer leave()
	defer context.AfterFunc(ctx, leave)()
	if o.request.Interactive {
		last, err := c.followAsking(context.WithoutCancel(ctx), run, o.quiet)
		return cmp.Or(err, c.runStatus(last))
	}
	view := c.newRunView(run.ID(), o.quiet)
	// A client that interrupts the run is still there to be told how it ended.
	last, err := run.Follow(context.WithoutCancel(ctx), view.show)
	view.close()
	if err != nil {
		return err
	}
	return c.runStatus(last)
}

// notStarted lets a reader of events count on the last one, also when there are no others.
func (c *call) notStarted(err error) error {
	f := classify(err)
	if c.json {
		failure := &agent.Error{Code: agent.Code(f.code), Message: err.Error()}
		_ = c.printEvent("", agent.Event{Type: agent.RunFinished, Status: failure.Status(), Error: failure})
	}
	c.notify("%v", err)
	return statusError(f.status)
}

// runStatus says why a run did not complete, and returns its exit status.
func (c *call) runStatus(last agent.Event) error {
	if last.Error == nil {
		return nil
	}
	c.notify("%v", last.Error)
	return statusError(classify(last.Error).status)
}

func statusOfRun(failure *agent.Error) int {
	switch {
	case failure.Status() == agent.Limit:
		return statusLimit
	case failure.Code == agent.CodeWaiting:
		return statusWaiting
	case failure.Code == agent.CodeUsage:
		return statusUsage
	case failure.Code == agent.CodeBusy || failure.Code == agent.CodeQuota:
		return statusBusy
	case failure.Code == agent.CodeBoxFailed:
		return statusBox
	}
	return statusFailed
}
