package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// maxSchemaSteps bounds the work of judging one answer, which references could else make exponential.
	maxSchemaSteps = 500_000
	maxJSONDepth   = 200
	maxJSONAnswer  = 1 << 20
)

// schema is a compiled JSON Schema, for one goroutine at a time.
type schema struct {
	compiled *jsonschema.Schema
	steps    int
}

// noLoader keeps a schema from making the gateway read a file or a URL.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema can refer only to its own parts")
}

func compileSchema(text string) (*schema, error) {
	const name = "devgate:///schema"
	s, compiler := &schema{}, jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	document, err := parseJSON(text)
	if err == nil {
		err = compiler.AddResource(name, document)
	}
	if err == nil {
		s.compiled, err = compiler.Compile(name)
	}
	if err != nil {
		return nil, errorf(CodeUsage, "the schema is not a valid JSON Schema: %s", clip(strings.ReplaceAll(err.Error(), name, "schema"), 1000))
	}
	s.meter(reflect.ValueOf(s.compiled), map[*jsonschema.Schema]bool{})
	return s, nil
}

// hugeNumber matches an exponent that exact arithmetic would spend long on.
var hugeNumber = regexp.MustCompile(`\d[eE][+-]?0*[1-9]\d{3}`)

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

func parseJSON(text string) (any, error) {
	bare, depth := jsonString.ReplaceAllString(text, ""), 0
	for _, c := range []byte(bare) {
		switch c {
		case '[', '{':
			if depth++; depth > maxJSONDepth {
				return nil, fmt.Errorf("it is nested more than %d deep", maxJSONDepth)
			}
		case ']', '}':
			depth--
		}
	}
	if hugeNumber.MatchString(bare) {
		return nil, errors.New("it has a number with an exponent over 999")
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(text))
}

var errTooManySteps = fmt.Errorf("judging it takes more than the limit of %d steps; use a simpler schema or a smaller answer", maxSchemaSteps)

// meter counts each use of a subschema. The library cannot be cancelled, and format is the one hook that it calls
// before it descends.
func (s *schema) meter(v reflect.Value, seen map[*jsonschema.Schema]bool) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if sub, ok := reflect.TypeAssert[*jsonschema.Schema](v); ok && v.Kind() == reflect.Pointer && sub != nil {
			if seen[sub] {
				return
			}
			seen[sub], sub.Format = true, s.counting(sub.Format)
		}
		s.meter(v.Elem(), seen)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				s.meter(value, seen)
			}
		}
	case reflect.Slice, reflect.Map:
		for _, value := range v.Seq2() {
			s.meter(value, seen)
		}
	default:
	}
}

func (s *schema) counting(format *jsonschema.Format) *jsonschema.Format {
	counting := &jsonschema.Format{Validate: func(value any) error {
		// From then on nothing descends, so the library soon returns.
		if s.steps++; s.steps > maxSchemaSteps {
			return errTooManySteps
		}
		if format == nil {
			return nil
		}
		return format.Validate(value)
	}}
	if format != nil {
		counting.Name = format.Name
	}
	return counting
}

var codeFence = regexp.MustCompile("(?s)^```[A-Za-z]*\\s*(.*?)\\s*```$")

// judge returns the JSON of an answer, without the code fence that models put around it, or what is wrong with it.
func (s *schema) judge(answer string) (string, error) {
	if len(answer) > maxJSONAnswer {
		return "", fmt.Errorf("it is over the limit of %d bytes", maxJSONAnswer)
	}
	answer = codeFence.ReplaceAllString(strings.TrimSpace(answer), "$1")
	if !json.Valid([]byte(answer)) && !strings.HasPrefix(answer, "{") && !strings.HasPrefix(answer, "[") {
		return "", errors.New("it is text, and not one JSON value")
	}
	value, err := parseJSON(answer)
	if err != nil {
		return "", fmt.Errorf("it is not one JSON value: %w", err)
	}
	s.steps = 0
	err = s.compiled.Validate(value)
	if s.steps > maxSchemaSteps {
		return "", errTooManySteps
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return "", errors.New(clip(strings.Join(faults(invalid, nil), "; "), 4000))
	}
	return answer, err
}

// faults lists the first of the innermost causes.
func faults(err *jsonschema.ValidationError, found []string) []string {
	if len(err.Causes) == 0 {
		return append(found, err.Error())
	}
	for _, cause := range err.Causes {
		if len(found) < 20 {
			found = faults(cause, found)
		}
	}
	return found
}

func (r *Run) schemaPart() part {
	if r.schema == nil {
		return part{}
	}
	return part{
		prompt: "# The form of the answer\n\nA program reads your answer. It must be one JSON value and nothing else, and satisfy " +
			"this JSON Schema:\n\n" + r.request.Schema,
		review: func(_ context.Context, answer *string) (bool, error) {
			tidied, fault := r.schema.judge(*answer)
			// What fails the schema is no answer, and must not reach a script as one.
			if *answer = tidied; fault == nil {
				return true, nil
			}
			goesOn := false
			err := r.journal.write(func(s *step) {
				goesOn = s.object("schema", fmt.Sprintf("Your answer does not satisfy the schema: %v\n\nAnswer again, with the JSON alone.", fault))
				if goesOn {
					s.log(Event{Type: Notice, Text: fmt.Sprintf("the answer goes back to the agent, because it does not satisfy the schema: %v", fault)})
				}
			})
			if err == nil && !goesOn {
				err = errorf(CodeSchemaFailed, "the answer still fails the schema after the agent was told %d times: %v", maxObjections, fault)
			}
			return false, err
		},
	}
}
