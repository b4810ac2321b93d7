package schemas

import (
	"context"
	"errors"
	"fmt"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

const (
	// maxSteps bounds the faults that the library gathers, and the work that references could make exponential.
	maxSteps = 500_000
	// A fault holds its place in the answer and the names that are missing or too many, so each namesPerStep of those cost a step.
	namesPerStep = 8
)

// ErrTooHard means that an answer could not be judged, which only the schema's author can mend.
var ErrTooHard = errors.New("use a simpler schema or a smaller answer")

var (
	errTooManySteps = fmt.Errorf("judging it takes more than the limit of %d steps; %w", maxSteps, ErrTooHard)
	errTooSlow      = fmt.Errorf("judging it takes more than the limit of %v; %w", maxJudgeTime, ErrTooHard)
)

// meter ends the judging of an answer. The library takes no context, so its hooks leave it by a panic.
type meter struct {
	ctx          context.Context
	depth, steps int
}

type stopped struct{ cause error }

// run calls validate for an answer that is nested depth deep.
func (m *meter) run(ctx context.Context, depth int, validate func() error) (err error) {
	*m = meter{ctx: ctx, depth: depth}
	defer func() {
		switch thrown := recover().(type) {
		case nil:
		case stopped:
			err = thrown.cause
		default:
			panic(thrown)
		}
	}()
	return validate()
}

func (m *meter) spend(steps int) {
	if m.ctx.Err() != nil {
		panic(stopped{context.Cause(m.ctx)})
	}
	if m.steps += steps; m.steps > maxSteps {
		panic(stopped{errTooManySteps})
	}
}

// watch counts each use of sub. Format is the library's one hook before it descends, so what the library would check
// before that moves into the hook.
func (m *meter) watch(sub *jsonschema.Schema) {
	first := &jsonschema.Schema{Bool: sub.Bool, Types: sub.Types, Const: sub.Const, Enum: sub.Enum}
	// The check of this format would compile the answer as a pattern.
	if sub.Format != nil && sub.Format.Name != "regex" {
		first.Format = sub.Format
	}
	names := len(sub.Required) + len(sub.DependentRequired) + len(sub.Dependencies)
	sub.Bool, sub.Types, sub.Const, sub.Enum = nil, nil, nil, nil
	sub.Format = &jsonschema.Format{Validate: func(value any) error {
		fields, _ := value.(map[string]any)
		m.spend(1 + (m.depth+names+len(fields))/namesPerStep)
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](first.Validate(value)); ok {
			m.spend(1)
			return moved{invalid.Causes[0].ErrorKind}
		}
		return nil
	}}
}

// moved is the fault of a check that watch has moved.
type moved struct{ kind jsonschema.ErrorKind }

func (moved) Error() string { return "the value does not fit" }

// trueKind returns a fault as the library would have found it.
func trueKind(found jsonschema.ErrorKind) jsonschema.ErrorKind {
	if format, ok := found.(*kind.Format); ok {
		if fault, ok := errors.AsType[moved](format.Err); ok {
			return fault.kind
		}
	}
	return found
}
