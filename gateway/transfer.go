package gateway

import (
	"regexp"
	"strings"
)

var transferCommand = regexp.MustCompile(`^(rsync --server|scp( -[a-zA-Z]+)* -[a-zA-Z]*[tf]|git[ -](upload-pack|receive-pack|upload-archive)) `)

var uploadCommand = regexp.MustCompile(`^(/usr/bin/)?scp( -[dpqrv]+)* -[dpqrv]*t[dpqrv]* `)

// Whatever else stands in braces can run a command.
var bracedVariable = regexp.MustCompile(`^\$\{\w+\}`)

// isTransfer tells whether line is the far end of rsync, scp or git, which reach the box under agent names too.
// These clients count on a shell to unquote and expand their paths, but not to run a second command.
func isTransfer(line string) bool { return transferCommand.MatchString(line) && isOneCommand(line) }

// isUpload tells whether line is the far end of an scp that sends files.
func isUpload(line string) bool { return uploadCommand.MatchString(line) && isOneCommand(line) }

func isOneCommand(line string) bool {
	var quote byte
	for i := 0; i < len(line); i++ {
		switch b := line[i]; {
		case b == quote:
			quote = 0
		case quote == '\'':
		case strings.HasPrefix(line[i:], "\\\n"): // a shell joins the lines before it reads them
			return false
		case b == '\\':
			i++
		case strings.HasPrefix(line[i:], "${") && !bracedVariable.MatchString(line[i:]):
			return false
		case b == '`', b == '$' && i+1 < len(line) && strings.IndexByte("(['", line[i+1]) >= 0:
			return false
		case quote != 0:
		case b == '\'', b == '"':
			quote = b
		case strings.IndexByte(";&|<>()\n#", b) >= 0 && (b != '#' || line[i-1] == ' ' || line[i-1] == '\t'):
			return false
		}
	}
	return quote == 0
}
