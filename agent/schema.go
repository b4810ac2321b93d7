package agent

import (
	"context"
	"fmt"

	"devgate/agent/internal/schemas"
)

type schema = schemas.Schema

func compileSchema(source string) (*schema, error) {
	compiled, err := schemas.Compile(source)
	if err != nil {
		return nil, errorf(CodeUsage, "%s", clip(err.Error(), 1000))
	}
	return compiled, nil
}

func (r *Run) schemaPart() part {
	if r.schema == nil {
		return part{}
	}
	return part{
		prompt: "# The form of the answer\n\nA program reads your answer. It must be one JSON value and nothing else, and satisfy " +
			"this JSON Schema:\n\n" + r.schema.Text,
		review: func(ctx context.Context, answer *string) (bool, error) {
			tidied, fault := r.schema.Judge(ctx, *answer)
			// What fails the schema is no answer, and must not reach a script as one.
			if *answer = tidied; fault == nil {
				return true, nil
			}
			if ctx.Err() != nil {
				return false, context.Cause(ctx)
			}
			why := clip(fault.Error(), 4000)
			goesOn := false
			err := r.journal.write(func(s *step) {
				goesOn = s.object("schema", fmt.Sprintf("Your answer does not satisfy the schema: %v\n\nAnswer again, with the JSON alone.", why))
				if goesOn {
					s.log(Event{Type: Notice, Text: fmt.Sprintf("the answer goes back to the agent, because it does not satisfy the schema: %v", why)})
				}
			})
			if err == nil && !goesOn {
				err = errorf(CodeSchemaFailed, "the answer still fails the schema after the agent was told %d times: %v", maxObjections, why)
			}
			return false, err
		},
	}
}
