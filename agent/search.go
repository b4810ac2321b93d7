package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"devgate/internal/link/wire"
)

const maxPattern = 8 << 10

type lsArguments struct {
	Path string `json:"path,omitempty" help:"Default: the working directory."`
}

func (f files) ls(_ string, a lsArguments) (action, error) {
	return f.search(wire.ToolList, "List "+cmp.Or(a.Path, "."), wire.Search{Path: a.Path})
}

type globArguments struct {
	Pattern string `json:"pattern" help:"Such as src/**/*.{c,h}. Without a slash it matches names at any depth."`
	Path    string `json:"path,omitempty" help:"The folder to search."`
}

func (f files) glob(_ string, a globArguments) (action, error) {
	if rest, ok := strings.CutPrefix(a.Pattern, "~/"); ok {
		a.Path, a.Pattern = "~", "./"+rest
	} else if rest, ok := strings.CutPrefix(a.Pattern, MemoryFolder+"/"); ok && f.memory != nil {
		a.Path, a.Pattern = MemoryFolder, "./"+rest
	}
	return f.search(wire.ToolGlob, "Find "+a.Pattern+searchedIn(a.Path), wire.Search{Path: a.Path, Pattern: a.Pattern})
}

type grepArguments struct {
	Pattern string `json:"pattern" help:"A regular expression (RE2). Start with (?i) to ignore case."`
	Path    string `json:"path,omitempty" help:"The file or folder to search."`
	Glob    string `json:"glob,omitempty" help:"Only files that match, such as *.py."`
}

func (f files) grep(_ string, a grepArguments) (action, error) {
	return f.search(wire.ToolGrep, "Search for "+a.Pattern+searchedIn(a.Path), wire.Search{Path: a.Path, Pattern: a.Pattern, Glob: a.Glob})
}

func searchedIn(path string) string {
	if path == "" || path == "." {
		return ""
	}
	return " in " + path
}

func (f files) search(name, title string, request wire.Search) (action, error) {
	switch {
	case request.Pattern == "" && name != wire.ToolList:
		return action{}, errors.New("pattern is empty; say what to look for")
	case max(len(request.Pattern), len(request.Glob)) > maxPattern:
		return action{}, fmt.Errorf("a pattern has at most %d bytes; use a shorter one", maxPattern)
	}
	var err error
	request.Dir = f.dir
	request.Path, err = f.resolve(request.Path)
	return action{kind: KindSearch, title: clip(title, 200), do: func(ctx context.Context) (result, error) {
		if f.memory.holds(request.Path) {
			text, err := f.memory.search(ctx, name, request)
			return result{output: text}, err
		}
		var text string
		err := f.askGuest(ctx, name, request, &text)
		return result{output: asText(clip(text, maxPage))}, err
	}}, err
}
