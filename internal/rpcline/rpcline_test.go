package rpcline

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestALongLineIsSkippedAndNamedByItsID(t *testing.T) {
	const limit = 10_000
	long := strings.Repeat("x", 3*limit)
	for line, id := range map[string]string{
		`{"jsonrpc": "2.0", "id": 7, "params": "` + long + `"}`:                 `7`,
		`{"method":"m","params":{"a":"` + long + `"},"jsonrpc":"2.0","id":"b"}`: `"b"`,
		`{"params":{"id":1,"a":"` + long + `","id":2}}`:                         ``,
		long[:limit+1]: ``,
	} {
		lines := NewReader(strings.NewReader(" \r\n"+line+"\n\n"+long[:limit]+"\nlast"), limit)
		_, err := lines.Next()
		if skipped, ok := errors.AsType[*TooLongError](err); !ok || string(skipped.ID) != id {
			t.Errorf("%.40s gives %#v, want the id %s", line, err, id)
		}
		for _, want := range []string{long[:limit], "last"} {
			if got, err := lines.Next(); string(got) != want || err != nil {
				t.Errorf("after %.40s comes %.40q, %v", line, got, err)
			}
		}
		if _, err := lines.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("the end gives %v", err)
		}
	}
}
