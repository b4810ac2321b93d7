// Package schemas judges answers by a user's JSON Schema, in bounded time and memory.
package schemas

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"devgate/internal/text/userjson"
)

const (
	address      = "devgate:///schema"
	maxAnswer    = 1 << 20
	maxFaults    = 20
	maxJudgeTime = 5 * time.Second
)

// Schema is a compiled JSON Schema, for one goroutine at a time.
type Schema struct {
	// Text is the schema itself, without a wrapper.
	Text     string
	compiled *jsonschema.Schema
	meter    meter
}

// noLoader keeps a schema from making the gateway read a file or a URL.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema can refer only to its own parts")
}

// Compile reads a schema, bare or in the wrapper of a model's API.
func Compile(source string) (*Schema, error) {
	if _, err := userjson.Check(source); err != nil {
		return nil, fmt.Errorf("the schema is not a valid JSON Schema: %w", err)
	}
	s := &Schema{Text: unwrap(source)}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(s.Text))
	if err != nil {
		return nil, err
	}
	parts, err := listParts(document)
	if err != nil {
		return nil, err
	}
	patterns := &patterns{meter: &s.meter, known: map[string]*pattern{}}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	compiler.UseRegexpEngine(patterns.compile)
	compiler.AssertFormat()
	if err = compiler.AddResource(address, document); err == nil {
		s.compiled, err = compiler.Compile(address)
	}
	if patterns.problem != nil {
		return nil, patterns.problem
	}
	if err != nil {
		return nil, fmt.Errorf("the schema is not a valid JSON Schema: %s", strings.ReplaceAll(err.Error(), address, "schema"))
	}
	used := subschemas(compiler, s.compiled, parts)
	for _, pointer := range slices.Sorted(maps.Keys(used)) {
		if err := checkKeywords(pointer, parts[pointer], used); err != nil {
			return nil, err
		}
		s.meter.watch(used[pointer])
	}
	return s, nil
}

var codeFence = regexp.MustCompile("(?s)^```[A-Za-z]*\\s*(.*?)\\s*```$")

// Judge returns the JSON of an answer, without the code fence that models put around it, or what is wrong with it.
// If ctx ends first, its cause is the error.
func (s *Schema) Judge(ctx context.Context, answer string) (string, error) {
	if len(answer) > maxAnswer {
		return "", fmt.Errorf("it is over the limit of %d bytes", maxAnswer)
	}
	answer = codeFence.ReplaceAllString(strings.TrimSpace(answer), "$1")
	if !json.Valid([]byte(answer)) && !strings.HasPrefix(answer, "{") && !strings.HasPrefix(answer, "[") {
		return "", errors.New("it is text, and not one JSON value")
	}
	depth, err := userjson.Check(answer)
	if err != nil {
		return "", fmt.Errorf("it is not one JSON value: %w", err)
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(answer))
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxJudgeTime, errTooSlow)
	defer cancel()
	err = s.meter.run(ctx, depth, func() error { return s.compiled.Validate(value) })
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		err = errors.New(strings.Join(faults(invalid, nil), "; "))
	}
	if err != nil {
		return "", err
	}
	return answer, nil
}

// faults lists the first of the innermost causes.
func faults(err *jsonschema.ValidationError, found []string) []string {
	if len(err.Causes) == 0 {
		err.ErrorKind = trueKind(err.ErrorKind)
		return append(found, strings.Replace(err.Error(), "at '':", "at the top level:", 1))
	}
	for _, cause := range err.Causes {
		if len(found) < maxFaults {
			found = faults(cause, found)
		}
	}
	return found
}
