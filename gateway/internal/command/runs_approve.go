package command

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/spf13/pflag"

	"devgate/agent"
	"devgate/gateway/internal/view"
)

type approvalJSON struct {
	Call      string          `json:"call"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

// decide defines `runs approve` or `runs deny`.
func (g runsGroup) decide(allow bool) func(*pflag.FlagSet) action {
	return func(flags *pflag.FlagSet) action { return g.defineDecision(flags, allow) }
}

func (g runsGroup) defineDecision(flags *pflag.FlagSet, allow bool) action {
	var o runOptions
	decision := agent.Decision{Allow: allow}
	if allow {
		flags.BoolVar(&decision.Always, "always", false, "for the rest of the run, also allow what falls under the same rule")
	}
	flags.StringVar(&decision.Call, "call", "", "fail unless the run waits for the call `ID`")
	o.defineShared(flags)
	return func(ctx context.Context, c *call) (*view.Result, error) {
		var run *agent.Run
		info, err := findRun(ctx, c, g.runner)
		if err == nil {
			err = o.complete(ctx, c)
		}
		if decision.Reason, decision.Key = c.text, o.request.Key; err == nil {
			run, err = g.runner.Decide(ctx, info, decision, o.request)
		}
		if run == nil && err == nil { // its own client follows it
			return &view.Result{JSON: runToJSON(info)}, nil
		}
		return o.follow(ctx, c, run, err)
	}
}

// readable undoes the escapes that storing has given the characters of a shell.
func readable(arguments json.RawMessage) string {
	return strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(string(arguments))
}
