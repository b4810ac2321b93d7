package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"devgate/agent/model"
	"devgate/internal/store"
)

// tool is something that the model can call.
type tool struct {
	model.Tool
	// advice is lines for the prompt, which an agent gets only if it has this tool.
	advice string
	// granted means that another setting gives the agent this tool, whatever its list of tools.
	granted bool
	// prepare checks a call and says what it would do. It has no effects.
	prepare func(model.ToolCall) (action, error)
}

func (t tool) advised(advice string) tool {
	t.advice = advice
	return t
}

// action is a call that is ready to be performed.
type action struct {
	kind  ToolKind
	title string
	// do's error goes back to the model, and should tell it what to do. An *Error also ends the run.
	do func(context.Context) (result, error)
	// reattach, if set, takes the place of do for a call that a gateway which has since ended had begun.
	reattach func(context.Context) (result, error)
	// lane, if set, names something that calls must use in their order.
	lane string
	// resumable means that a call which is interrupted stays open, to go on when the run is resumed.
	resumable bool
	// recordsStart means that do makes a synced record before it has any effect, and that reattach goes by that.
	recordsStart bool
	// refused means that do only says why nothing is done.
	refused bool
}

type result struct {
	output string
	// failed marks an outcome that is bad but no error of the call, such as a command's exit code.
	failed bool
	images []model.Image
	// These are for the user, and become the Event's fields of the same names.
	command *CommandState
	diff    string
	paths   []string
	plan    []PlanStep
	// job is how far the call has read a job, and is recorded with the result. recorded is called after that.
	job      *store.Job
	recorded func()
	// kept means that the guest can give the result again until the next synced write, so it needs none of its own.
	kept bool
	// with adds to the step that records the result.
	with func(*step)
}

func refusal(call model.ToolCall, err error) action {
	return action{
		kind: KindOther, title: clip(call.Name, 100), refused: true, do: func(context.Context) (result, error) { return result{}, err },
	}
}

// newTool makes a tool whose arguments are the fields of A. A field's tags are its json name, with omitempty if it
// is optional, and its help for the model.
func newTool[A any](name, description string, prepare func(call string, arguments A) (action, error)) tool {
	type property struct {
		Type        string `json:"type"`
		Description string `json:"description"`
	}
	properties, required := map[string]property{}, []string{}
	for field := range reflect.TypeFor[A]().Fields() {
		key, optional := strings.CutSuffix(field.Tag.Get("json"), ",omitempty")
		properties[key] = property{jsonType(field.Type), field.Tag.Get("help")}
		if !optional {
			required = append(required, key)
		}
	}
	schema, _ := json.Marshal(map[string]any{"type": "object", "properties": properties, "required": required}) // only text
	return tool{
		Tool: model.Tool{Name: name, Description: description, Parameters: schema},
		prepare: func(call model.ToolCall) (action, error) {
			var arguments A
			if err := decodeArguments(call.Arguments, required, &arguments); err != nil {
				return action{}, err
			}
			return prepare(call.ID, arguments)
		},
	}
}

func jsonType(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[integer]():
		return "integer"
	case reflect.TypeFor[boolean]():
		return "boolean"
	default:
		return t.Kind().String()
	}
}

// decodeArguments ignores arguments that it does not know.
func decodeArguments(text string, required []string, into any) error {
	if strings.TrimSpace(text) == "" {
		text = "{}"
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal([]byte(text), &given); err != nil {
		if _, ok := errors.AsType[*json.SyntaxError](err); ok {
			return fmt.Errorf("the arguments are not valid JSON (%w); if they were cut off, do less in one call", err)
		}
		return errors.New("the arguments must be a JSON object")
	}
	for _, key := range required {
		if value, ok := given[key]; !ok || string(value) == "null" {
			return fmt.Errorf("the argument %q is missing; this tool needs: %s", key, strings.Join(required, ", "))
		}
	}
	err := json.Unmarshal([]byte(text), into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("the argument %q must be of type %s", wrong.Field, jsonType(wrong.Type))
	}
	return err
}

// integer and boolean also take their values in quotes, as small models write them.
type (
	integer int64
	boolean bool
)

func (n *integer) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	value, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	if err != nil || value != math.Trunc(value) {
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[integer]()}
	}
	*n = integer(max(min(value, 1<<40), -1<<40))
	return nil
}

// within returns n, or usual if n is not positive, but no more than most.
func (n integer) within(usual, most int) int {
	if n <= 0 {
		return usual
	}
	return int(min(int64(n), int64(most)))
}

func (b *boolean) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	value, err := strconv.ParseBool(strings.Trim(string(data), `"`))
	if err != nil {
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[boolean]()}
	}
	*b = boolean(value)
	return nil
}

// asJSON returns text if it is JSON, and else a JSON string that holds it.
func asJSON(text string) json.RawMessage {
	if json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	quoted, _ := json.Marshal(text) // never fails
	return quoted
}

// asText replaces the bytes that endpoints refuse.
func asText(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\ufffd"), "\x00", "\ufffd")
}

// clip shortens s to about most bytes.
func clip(s string, most int) string {
	if len(s) <= most {
		return s
	}
	return strings.ToValidUTF8(s[:most], "") + "…"
}
