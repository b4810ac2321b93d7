package command

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"devgate/agent"
)

func runsCommands() []spec {
	one := func(name, summary string, define func(*pflag.FlagSet) action) spec {
		return spec{name: "runs " + name, usage: "ID", summary: summary, least: 1, most: 1, anyThread: true, define: define}
	}
	all := []spec{
		{name: "runs ls", summary: "List runs, newest first. Below, ID may be `last`.", listing: true, define: defineRunsList},
		one("show", "Describe a run, with its answer.", plain(showRun)),
		one("attach", "Show a run from its start, and follow it to its end.", defineAttachRun),
		one("cancel", "Stop a run and end its commands.", plain(cancelRun)),
		one("resume", "Go on with a run that did not complete.", defineResumeRun),
		{
			name: "runs steer", usage: "ID TEXT", summary: "Tell a run that is going something more.",
			least: 1, most: 1, text: true, anyThread: true, define: plain(steerRun),
		},
	}
	return slices.Concat(all, runsApprovalCommands(), runsChangeCommands())
}

// findRun returns the run that the first word names, and makes its thread the call's.
func (c *call) findRun(ctx context.Context) (agent.Info, error) {
	if c.words[0] == "last" {
		if err := c.enter(c.name, c.ref.Thread); err != nil {
			return agent.Info{}, err
		}
	}
	info, err := c.Runner.Find(ctx, c.ref, c.words[0])
	if err != nil {
		return info, err
	}
	return info, c.enter(c.name, info.Ref.Thread)
}

func defineAttachRun(flags *pflag.FlagSet) action {
	quiet := flags.Bool("quiet", false, "show no progress")
	return func(ctx context.Context, c *call) error {
		info, err := c.findRun(ctx)
		if err != nil {
			return c.notStarted(err)
		}
		view := c.newRunView(info.ID, *quiet)
		last, err := c.Runner.Attach(ctx, info, view.show)
		view.close()
		switch {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("run %s goes on; `runs cancel %[1]s` stops it", info.ID)
		case err != nil:
			return err
		}
		return c.runStatus(last)
	}
}

func cancelRun(ctx context.Context, c *call) error {
	info, err := c.findRun(ctx)
	if err != nil {
		return err
	}
	if err := c.Runner.Cancel(ctx, info, "`runs cancel` stopped it"); err != nil {
		return err
	}
	if info.Starting() && c.json { // it has no record to show
		info.Status, info.Updated = agent.Cancelled, time.Now()
		return c.printJSON(runToJSON(info))
	}
	c.words[0] = info.ID
	if c.json {
		return showRun(ctx, c)
	}
	if info.Status != agent.Running && info.Status != agent.Waiting {
		c.notify("run %s had ended already, with the status %s", info.ID, info.Status)
	}
	return nil
}

func defineResumeRun(flags *pflag.FlagSet) action {
	var o runOptions
	o.defineShared(flags)
	return func(ctx context.Context, c *call) error {
		var run *agent.Run
		info, err := c.findRun(ctx)
		if err == nil {
			err = o.complete(ctx, c)
		}
		if err == nil {
			run, err = c.Runner.Resume(ctx, info, o.request)
		}
		return o.follow(ctx, c, run, err)
	}
}

func steerRun(ctx context.Context, c *call) error {
	info, err := c.findRun(ctx)
	if err == nil {
		err = c.Runner.Steer(info, c.text)
	}
	if err == nil && c.json {
		err = c.printJSON(runToJSON(info))
	}
	return err
}
