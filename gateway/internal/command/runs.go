package command

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"devgate/agent"
	"devgate/gateway/internal/view"
)

type runsGroup struct{ runner *agent.Runner }

func runsCommands(s *Services) []spec {
	g := runsGroup{s.Runner}
	one := func(name, summary string, define func(*pflag.FlagSet) action) spec {
		return spec{name: "runs " + name, usage: "ID", summary: summary, least: 1, most: 1, anyThread: true, define: define}
	}
	return []spec{
		{name: "runs ls", summary: "List runs, newest first. Below, ID may be `last`.", listing: true, define: g.list},
		one("show", "Describe a run, with its answer.", plain(g.show)),
		one("attach", "Show a run from its start, and follow it to its end.", g.attach),
		one("cancel", "Stop a run and end its commands.", plain(g.cancel)),
		one("resume", "Go on with a run that did not complete.", g.resume),
		{
			name: "runs steer", usage: "ID TEXT", summary: "Tell a run that is going something more.",
			least: 1, most: 1, text: true, anyThread: true, define: plain(g.steer),
		},
		one("approve", "Allow the call for which a run waits, and go on with the run.", g.decide(true)),
		{
			name: "runs deny", usage: "ID [REASON]", summary: "Refuse that call, and go on with the run.",
			least: 1, most: 1, text: true, anyThread: true, define: g.decide(false),
		},
		one("diff", "Print what a run changed, for git apply.", g.defineDiff),
		one("undo", "Take back what a run changed.", g.undo),
		one("redo", "Bring back what `runs undo` took.", plain(g.redo)),
	}
}

// find returns the run that the first word names, and makes its thread the call's.
func (g runsGroup) find(ctx context.Context, c *call) (agent.Info, error) {
	if c.words[0] == "last" {
		if err := c.enter(c.name, c.ref.Thread); err != nil {
			return agent.Info{}, err
		}
	}
	info, err := g.runner.Find(ctx, c.ref, c.words[0])
	if err != nil {
		return info, err
	}
	return info, c.enter(c.name, info.Ref.Thread)
}

func (g runsGroup) attach(flags *pflag.FlagSet) action {
	quiet := flags.Bool("quiet", false, "show no progress")
	return func(ctx context.Context, c *call) (*view.Result, error) {
		info, err := g.find(ctx, c)
		if err != nil {
			return nil, runNotStarted(c, err)
		}
		return showEvents(ctx, c, info.ID, *quiet, func(ctx context.Context, show func(agent.Event) error) (agent.Event, error) {
			last, err := g.runner.Attach(ctx, info, show)
			if err != nil && ctx.Err() != nil {
				err = fmt.Errorf("run %s goes on; `runs cancel %[1]s` stops it", info.ID)
			}
			return last, err
		})
	}
}

func (g runsGroup) cancel(ctx context.Context, c *call) (*view.Result, error) {
	info, err := g.find(ctx, c)
	if err != nil {
		return nil, err
	}
	if err := g.runner.Cancel(ctx, info, "`runs cancel` stopped it"); err != nil {
		return nil, err
	}
	if info.Starting() && c.JSON { // it has no record to show
		info.Status, info.Updated = agent.Cancelled, time.Now()
		return &view.Result{JSON: runToJSON(info)}, nil
	}
	c.words[0] = info.ID
	if c.JSON {
		return g.show(ctx, c)
	}
	if info.Status != agent.Running && info.Status != agent.Waiting {
		c.Notify("run %s had ended already, with the status %s", info.ID, info.Status)
	}
	return nil, nil
}

func (g runsGroup) resume(flags *pflag.FlagSet) action {
	return g.goOn(flags, func(ctx context.Context, _ *call, info agent.Info, changes agent.Request) (*agent.Run, error) {
		return g.runner.Resume(ctx, info, changes)
	})
}

// decide defines `runs approve` or `runs deny`.
func (g runsGroup) decide(allow bool) func(*pflag.FlagSet) action {
	return func(flags *pflag.FlagSet) action {
		decision := agent.Decision{Allow: allow}
		if allow {
			flags.BoolVar(&decision.Always, "always", false, "for the rest of the run, also allow what falls under the same rule")
		}
		flags.StringVar(&decision.Call, "call", "", "fail unless the run waits for the call `ID`")
		return g.goOn(flags, func(ctx context.Context, c *call, info agent.Info, changes agent.Request) (*agent.Run, error) {
			decision.Reason, decision.Key = c.text, changes.Key
			return g.runner.Decide(ctx, info, decision, changes)
		})
	}
}

// goOn defines a command that sets a run going again, and follows it.
func (g runsGroup) goOn(flags *pflag.FlagSet, start func(context.Context, *call, agent.Info, agent.Request) (*agent.Run, error)) action {
	var o runOptions
	o.defineShared(flags)
	return func(ctx context.Context, c *call) (*view.Result, error) {
		var run *agent.Run
		info, err := g.find(ctx, c)
		if err == nil {
			err = o.complete(ctx, c)
		}
		if err == nil {
			run, err = start(ctx, c, info, o.request)
		}
		if run == nil && err == nil { // its own client follows it
			return &view.Result{JSON: runToJSON(info)}, nil
		}
		return o.follow(ctx, c, run, err)
	}
}

func (g runsGroup) steer(ctx context.Context, c *call) (*view.Result, error) {
	info, err := g.find(ctx, c)
	if err == nil {
		err = g.runner.Steer(info, c.text)
	}
	if err != nil {
		return nil, err
	}
	return &view.Result{JSON: runToJSON(info)}, nil
}
