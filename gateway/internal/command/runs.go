package command

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"devgate/agent"
	"devgate/devbox"
	"devgate/gateway/internal/view"
)

type runFinder interface {
	Find(ctx context.Context, ref devbox.Ref, id string) (agent.Info, error)
}

type runsGroup struct {
	runner interface {
		runFinder
		List(ctx context.Context, ref devbox.Ref, after string, limit int) ([]agent.Info, error)
		End(context.Context, agent.Info) (agent.Event, error)
		Attach(context.Context, agent.Info, func(agent.Event) error) (agent.Event, error)
		Cancel(ctx context.Context, info agent.Info, reason string) error
		Steer(info agent.Info, text string) error
		Resume(context.Context, agent.Info, agent.Request) (*agent.Run, error)
		Decide(context.Context, agent.Info, agent.Decision, agent.Request) (*agent.Run, error)
	}
}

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
	}
}

// findRun returns the run that the first word names, and makes its thread the call's.
func findRun(ctx context.Context, c *call, runner runFinder) (agent.Info, error) {
	if c.words[0] == "last" {
		if err := c.enter(c.name, c.ref.Thread); err != nil {
			return agent.Info{}, err
		}
	}
	info, err := runner.Find(ctx, c.ref, c.words[0])
	if err != nil {
		return info, err
	}
	return info, c.enter(c.name, info.Ref.Thread)
}

func (g runsGroup) attach(flags *pflag.FlagSet) action {
	quiet := flags.Bool("quiet", false, "show no progress")
	return func(ctx context.Context, c *call) (*view.Result, error) {
		info, err := findRun(ctx, c, g.runner)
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
	info, err := findRun(ctx, c, g.runner)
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
	var o runOptions
	o.defineShared(flags)
	return func(ctx context.Context, c *call) (*view.Result, error) {
		var run *agent.Run
		info, err := findRun(ctx, c, g.runner)
		if err == nil {
			err = o.complete(ctx, c)
		}
		if err == nil {
			run, err = g.runner.Resume(ctx, info, o.request)
		}
		return o.follow(ctx, c, run, err)
	}
}

func (g runsGroup) steer(ctx context.Context, c *call) (*view.Result, error) {
	info, err := findRun(ctx, c, g.runner)
	if err == nil {
		err = g.runner.Steer(info, c.text)
	}
	if err != nil {
		return nil, err
	}
	return &view.Result{JSON: runToJSON(info)}, nil
}
