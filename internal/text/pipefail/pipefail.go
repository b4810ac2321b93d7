// Package pipefail rewrites a shell script so that a pipeline fails when any of its commands does. `set -o pipefail`
// will not do: dash lacks it, and it also fails `yes | head`.
package pipefail

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// functions is what the rewritten pipelines call. It has comments on lines of their own, and is valid with its lines joined.
//
//go:embed functions.sh
var functions string

// What goes around the two sides of a pipe. Each reports its status on the descriptor 8, which the judge reads, while 9
// carries the output past the judge.
const (
	side   = ` ( ( _pipe_enter && :; `
	before = ` ( _pipe_begin; ( exec 8>&1 >&9;` + side
	middle = `; _pipe_report $? ) |` + side
	after  = ` ); _pipe_finish $? ) ) | _pipe_judge ) 9>&1 `
)

// maxBrackets keeps the parser's recursion small, and maxPipes the work here and the shell's forks.
const (
	maxBrackets = 1000
	maxPipes    = 200
)

// edit puts text in the place of length bytes of the script.
type edit struct {
	at, length uint
	text       string
}

// Rewrite returns a script that does the same in any Bourne shell, except for the status of its pipelines. That is the
// last one which is not 0, leaving out a writer that was cut short by its reader. The script's own text and line numbers
// stay, since a printer could change what a shell of another dialect makes of it.
func Rewrite(script string) (string, error) {
	switch {
	case !strings.Contains(script, "|"):
		return script, nil
	case strings.Count(script, "(")+strings.Count(script, "{") > maxBrackets || strings.Count(script, "|") > maxPipes:
		return "", fmt.Errorf("it has over %d brackets or %d |", maxBrackets, maxPipes)
	}
	file, err := parse(script)
	if err != nil {
		return "", err
	}
	edits, free := survey(file)
	if len(edits) == 0 {
		return script, nil
	}
	if len(free) < 2 {
		return "", errors.New("it uses too many of the descriptors 3 to 9")
	}
	descriptors := strings.NewReplacer("8>", free[0]+">", "&8", "&"+free[0], "9>", free[1]+">", "&9", "&"+free[1])
	var out strings.Builder
	for line := range strings.Lines(functions) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			out.WriteString(descriptors.Replace(line) + " ")
		}
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(a.at, b.at) })
	var done uint
	for _, e := range edits {
		if e.at < done || e.at+e.length > uint(len(script)) || e.length > 0 && script[e.at] != '|' {
			return "", errTangled
		}
		out.WriteString(script[done:e.at] + descriptors.Replace(e.text))
		done = e.at + e.length
	}
	out.WriteString(script[done:])
	if _, err := parse(out.String()); err != nil {
		return "", errTangled
	}
	return out.String(), nil
}

var errTangled = errors.New("one of its pipelines is written in a way that cannot be watched")

func parse(script string) (*syntax.File, error) {
	return syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(script), "")
}

// survey returns the edits for all pipes, and the descriptors that the script leaves alone.
func survey(file *syntax.File) (edits []edit, free []string) {
	free = strings.Fields("8 9 7 6 5 4 3")
	timed := map[syntax.Command]uint{}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch n := node.(type) {
		case *syntax.Redirect:
			free = slices.DeleteFunc(free, func(fd string) bool { return n.N != nil && n.N.Value == fd || n.Word.Lit() == fd })
		case *syntax.TimeClause:
			// Outside bash, time is a program, and must stay in front of the first command.
			if n.Stmt != nil {
				timed[n.Stmt.Cmd] = n.Pos().Offset()
			}
		case *syntax.BinaryCmd:
			if n.Op != syntax.Pipe && n.Op != syntax.PipeAll {
				break
			}
			from, _ := span(n.X)
			_, to := span(n.Y)
			if at, ok := timed[n]; ok {
				from, timed[n.X.Cmd] = at, at
			}
			pipe := edit{n.OpPos.Offset(), 1, " )" + middle}
			if n.Op == syntax.PipeAll {
				pipe.length, pipe.text = 2, " ) 2>&1"+middle
			}
			// Of the edits in one place, the ends of inner pipelines come first.
			edits = slices.Concat([]edit{{at: to, text: after}}, edits, []edit{{at: from, text: before}, pipe})
		}
		return true
	})
	return edits, free
}

// span returns where a statement stands, without its "!", its terminator and the bodies of its here-documents.
func span(s *syntax.Stmt) (from, to uint) {
	from = ^uint(0)
	switch c := s.Cmd.(type) {
	case nil:
	case *syntax.BinaryCmd:
		from, _ = span(c.X)
		_, to = span(c.Y)
	default:
		from, to = c.Pos().Offset(), c.End().Offset()
	}
	for _, r := range s.Redirs {
		from, to = min(from, r.Pos().Offset()), max(to, r.Word.End().Offset())
	}
	return from, to
}
