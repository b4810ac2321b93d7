package command

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"

	"devgate/agent"
	"devgate/internal/config"
)

func runCommand() spec {
	return spec{
		name: "run", usage: "[flags] TASK", text: true, define: defineRun,
		summary: "Give the agent a task; with - as TASK, stdin is the task.",
	}
}

type runOptions struct {
	request          agent.Request
	timeout          config.Duration
	ttl              *config.Lifetime
	stdin, quiet, rm bool
}

func defineRun(flags *pflag.FlagSet) action {
	var o runOptions
	flags.BoolVar(&o.stdin, "stdin", false, "attach stdin to the task")
	flags.BoolVar(&o.request.New, "new", false, "start the thread's conversation afresh")
	flags.StringVar(&o.request.Template, "template", "", "should the box be new, make it from the template `NAME`")
	o.ttl = ttlFlag(flags)
	flags.BoolVar(&o.rm, "rm", false, "use a box for this run alone, and keep its files as a snapshot named after the run")
	flags.StringVar(&o.request.Dir, "cwd", "", "work in `DIR`, not in the template's workdir")
	flags.StringVar(&o.request.Agent, "agent", "", "use the agent `NAME` from the gateway's config")
	flags.StringVar(&o.request.Model, "model", "", "use the model `NAME` from the gateway's config")
	flags.IntVar(&o.request.MaxTurns, "max-turns", 0, "stop after `N` replies of the model")
	flags.Var(&o.timeout, "timeout", "stop after `DURATION`, such as 90s or 30m")
	flags.BoolVar(&o.quiet, "quiet", false, "show no progress")
	return o.run
}

func (o *runOptions) run(ctx context.Context, c *call) error {
	o.request.TTL = time.Duration(*o.ttl)
	if o.rm {
		return o.runAlone(ctx, c)
	}
	run, err := o.start(ctx, c)
	return o.follow(ctx, c, run, err)
}

var errNotFollowed = errors.New("the client stopped reading")

// follow shows a run to its end, or err if it did not start.
func (o *runOptions) follow(ctx context.Context, c *call, run *agent.Run, err error) error {
	if err != nil {
		failure, ok := errors.AsType[*agent.Error](err)
		if !ok {
			failure = &agent.Error{Code: agent.Code(classify(err).code), Message: err.Error()}
		}
		// A reader of events can count on the last one, also when there are no others.
		last := agent.Event{Type: agent.RunFinished, Status: failure.Status(), Error: failure}
		if c.json {
			_ = c.printEvent("", last)
		}
		return c.runStatus(last)
	}
	// Also while this goroutine is stuck in a write to the client.
	leave := func() { run.Cancel(cmp.Or(context.Cause(ctx), errNotFollowed).Error()) }
	defer leave()
	defer context.AfterFunc(ctx, leave)()
	view := c.newRunView(run.ID(), o.quiet)
	// A client that interrupts the run is still there to be told how it ended.
	last, err := run.Follow(context.WithoutCancel(ctx), view.show)
	view.close()
	if err != nil {
		return err
	}
	return c.runStatus(last)
}

func (o *runOptions) start(ctx context.Context, c *call) (*agent.Run, error) {
	if c.flags.Changed("max-turns") && o.request.MaxTurns < 1 {
		return nil, usageError("--max-turns must be at least 1")
	}
	request := o.request
	request.Ref, request.Timeout, request.Progress = c.ref, time.Duration(o.timeout), c.Stderr
	var err error
	if request.Task, err = c.readTask(ctx, o.stdin); err != nil {
		return nil, err
	}
	return c.Runner.Start(ctx, request)
}

// runStatus says why a run did not complete, and returns its exit status.
func (c *call) runStatus(last agent.Event) error {
	if last.Error == nil {
		return nil
	}
	c.notify("%v", last.Error)
	switch {
	case last.Status == agent.Limit:
		return statusError(statusLimit)
	case last.Error.Code == agent.CodeUsage:
		return statusError(statusUsage)
	case last.Error.Code == agent.CodeBusy:
		return statusError(statusBusy)
	case last.Error.Code == agent.CodeBoxFailed:
		return statusError(statusBox)
	}
	return statusError(statusFailed)
}
