package match

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"devgate/internal/link/wire"
)

// Texts are a few small files, by absolute path. They are searched on the gateway, so patterns must be cheap.
type Texts map[string]string

const (
	maxTextsPattern = 256
	maxTextsBraces  = 2
	maxTextsProgram = 1000
)

var errCostlyPattern = fmt.Errorf("here a pattern has at most %d bytes, %d pairs of braces and no large counts; use a simpler one",
	maxTextsPattern, maxTextsBraces)

// Search does what a box does for wire.ToolList, ToolGlob or ToolGrep.
func (t Texts) Search(ctx context.Context, tool string, request wire.Search) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Patience, errors.New("the search took too long; use a simpler pattern"))
	defer cancel()
	filter, exclude := strings.CutPrefix(request.Glob, "!")
	if tool == wire.ToolGlob {
		filter = request.Pattern
	}
	if max(len(filter), len(request.Pattern)) > maxTextsPattern || strings.Count(filter, "{") > maxTextsBraces {
		return "", errCostlyPattern
	}
	filter, err := Anchor(filter)
	if err != nil {
		return "", err
	}
	var paths, lines []string
	for _, path := range slices.Sorted(maps.Keys(t)) {
		named := doublestar.MatchUnvalidated(filter, Relative(request.Path, path)) || doublestar.MatchUnvalidated(filter, path)
		if path == request.Path || strings.HasPrefix(path, request.Path+"/") && named != exclude {
			paths = append(paths, path)
		}
	}
	nothing := "[the folder is empty]\n"
	switch tool {
	case wire.ToolGlob:
		lines, nothing = paths, "[no file matches]\n"
	case wire.ToolGrep:
		lines, err = t.grep(ctx, paths, request.Pattern)
		nothing = "[no line matches]\n"
	default:
		for _, path := range paths {
			lines = append(lines, fmt.Sprintf("%s (%d bytes)", Relative(request.Path, path), len(t[path])))
		}
	}
	if len(lines) == 0 {
		return nothing, err
	}
	return strings.Join(lines, "\n") + "\n", err
}

func (t Texts) grep(ctx context.Context, paths []string, expression string) (lines []string, err error) {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w; the syntax is RE2", err)
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxTextsProgram {
		return nil, errCostlyPattern
	}
	pattern, err := regexp.Compile(expression)
	if err != nil {
		return nil, err
	}
	size := 0
	for _, path := range paths {
		for i, line := range strings.Split(strings.TrimSuffix(t[path], "\n"), "\n") {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			if at := pattern.FindStringIndex(line); at != nil {
				lines = append(lines, fmt.Sprintf("%s:%d:%s", path, i+1, Excerpt(line, at[0])))
				if size += len(lines[len(lines)-1]); size > MaxShown {
					return append(lines, "[the search was stopped here, so there may be more; narrow it]"), nil
				}
			}
		}
	}
	return lines, nil
}
