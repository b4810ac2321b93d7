package gateway

import (
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var transferCommand = regexp.MustCompile(`^(rsync --server|scp( -[a-zA-Z]+)* -[a-zA-Z]*[tf]|git[ -](upload-pack|receive-pack|upload-archive)) `)

var uploadCommand = regexp.MustCompile(`^(/usr/bin/)?scp( -[dpqrv]+)* -[dpqrv]*t[dpqrv]* `)

// Whatever else stands in braces can run a command.
var plainVariable = regexp.MustCompile(`^\$(\{\w+\}|\w+|.)$`)

// isTransfer tells whether line is the far end of rsync, scp or git, which reach the box under agent names too.
// These clients count on a shell to unquote and expand their paths, but not to run a second command.
func isTransfer(line string) bool { return transferCommand.MatchString(line) && isOneCommand(line) }

// isUpload tells whether line is the far end of an scp that sends files.
func isUpload(line string) bool { return uploadCommand.MatchString(line) && isOneCommand(line) }

// isOneCommand tells whether line is only words, in which nothing but plain variables is expanded.
func isOneCommand(line string) bool {
	// To a shell, a CR and bytes that are not UTF-8 are parts of a file's name. The parser skips the one and refuses the others.
	line = strings.ReplaceAll(strings.ToValidUTF8(line, "%"), "\r", "%")
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(line), "")
	if err != nil || len(file.Stmts) != 1 || file.Stmts[0].Semicolon.IsValid() || strings.Contains(line[file.End().Offset():], "\n") {
		return false
	}
	// A shell joins lines before it reads them, but for those in single quotes.
	plain, joins := true, strings.Count(line, "\\\n")
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case nil, *syntax.File, *syntax.Stmt, *syntax.CallExpr, *syntax.Word, *syntax.Lit, *syntax.DblQuoted:
		case *syntax.SglQuoted:
			plain, joins = plain && !node.Dollar, joins-strings.Count(node.Value, "\\\n")
		case *syntax.ParamExp:
			plain = plain && plainVariable.MatchString(line[node.Pos().Offset():node.End().Offset()])
		default:
			plain = false
		}
		return plain
	})
	return plain && joins == 0
}
