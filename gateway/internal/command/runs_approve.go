package command

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/spf13/pflag"

	"devgate/agent"
)

type approvalJSON struct {
	Call      string          `json:"call"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

func runsApprovalCommands() []spec {
	return []spec{{
		name: "runs approve", usage: "ID", summary: "Allow the call for which a run waits, and go on with the run.", least: 1, most: 1,
		define: func(flags *pflag.FlagSet) action { return defineDecision(flags, true) }, anyThread: true,
	}, {
		name: "runs deny", usage: "ID [REASON]", summary: "Refuse that call, and go on with the run.", least: 1, most: 1, text: true,
		define: func(flags *pflag.FlagSet) action { return defineDecision(flags, false) }, anyThread: true,
	}}
}

func defineDecision(flags *pflag.FlagSet, allow bool) action {
	var o runOptions
	decision := agent.Decision{Allow: allow}
	if allow {
		flags.BoolVar(&decision.Always, "always", false, "for the rest of the run, also allow what falls under the same rule")
	}
	flags.StringVar(&decision.Call, "call", "", "fail unless the run waits for the call `ID`")
	o.defineShared(flags)
	return func(ctx context.Context, c *call) error {
		var run *agent.Run
		info, err := c.findRun(ctx)
		if err == nil {
			err = o.complete(ctx, c)
		}
		if decision.Reason, decision.Key = c.text, o.request.Key; err == nil {
			run, err = c.Runner.Decide(ctx, info, decision, o.request)
		}
		if run == nil && err == nil { // its own client follows it
			if c.json {
				return c.printJSON(runToJSON(info))
			}
			return nil
		}
		return o.follow(ctx, c, run, err)
	}
}

// readable undoes the escapes that storing has given the characters of a shell.
func readable(arguments json.RawMessage) string {
	return strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(string(arguments))
}
