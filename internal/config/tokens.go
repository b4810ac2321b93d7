package config

import (
	"errors"
	"io"
	"reflect"

	"go.yaml.in/yaml/v3"
)

var errTooManyTokens = errors.New("too many tokens")

// tokenLimit is the input of a YAML parser, and ends once that has found too many tokens. The parser takes some
// 250 bytes for each value, and has no limit of its own. Nothing else can count them: only it knows which commas and dashes
// are inside a file's content.
type tokenLimit struct {
	input  io.Reader
	parser *yaml.Decoder
	most   int
}

func newTokenLimit(input io.Reader, most int) *tokenLimit {
	l := &tokenLimit{input: input, most: most}
	l.parser = yaml.NewDecoder(l)
	return l
}

func (l *tokenLimit) Read(p []byte) (int, error) {
	if l.passed() {
		return 0, errTooManyTokens
	}
	return l.input.Read(p)
}

// passed reads counts that the library does not export. TestAManifestIsCheapToRefuse fails if a new version moves them.
func (l *tokenLimit) passed() bool {
	state := reflect.ValueOf(l.parser).Elem().FieldByName("parser").Elem().FieldByName("parser")
	return int(state.FieldByName("tokens_parsed").Int())+state.FieldByName("tokens").Len()+state.FieldByName("comments").Len() > l.most
}
