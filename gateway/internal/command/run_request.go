package command

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"devgate/internal/text/userjson"
)

// readRequest takes the task and flags from the JSON object on stdin. A flag of the command line beats its key.
func (o *runOptions) readRequest(ctx context.Context, c *call) error {
	switch {
	case o.from != "-":
		return usageError("--request reads stdin alone; write `run --request - < FILE`")
	case strings.TrimSpace(c.text) != "" || o.stdin:
		return usageError("with --request, stdin holds the task; put it there, and leave out the task and --stdin")
	}
	text, err := readStdin(ctx, c)
	if err != nil {
		return err
	}
	if _, err := userjson.Check(text); err != nil {
		return usageError("the request is not JSON: %v", err)
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &fields) != nil {
		return usageError(`the request must be one JSON object, such as {"task": "fix the tests", "check": "make test"}`)
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if err := o.setKey(c.flags, key, fields[key]); err != nil {
			return err
		}
	}
	if o.request.Task == "" {
		return usageError(`the request has no task; add "task": "what the agent is to do"`)
	}
	return c.enter("run", c.flag("thread"))
}

func (o *runOptions) setKey(flags *pflag.FlagSet, key string, value json.RawMessage) error {
	var text string
	isText := json.Unmarshal(value, &text) == nil
	flag := flags.Lookup(strings.ReplaceAll(key, "_", "-"))
	switch {
	case key != "task" && (flag == nil || key == "request" || key == "stdin"):
		return usageError("the request has the unknown key %.60q; the keys are task and the flags that `run --help` lists", key)
	case string(value) == "null":
		return nil
	case key == "schema" && !isText:
		o.request.Schema = string(value)
		return nil
	case !isText && (key == "task" || flag.Value.Type() == "string"):
		return usageError("the request's %s must be a string", key)
	case key == "task":
		o.request.Task = text
		return nil
	case key == "instructions":
		o.request.Instructions = text
		return nil
	case flag.Changed:
		return nil
	case !isText:
		text = string(value)
	}
	if err := setValue(flag, text); err != nil {
		return usageError("in the request, %v", err)
	}
	return nil
}
