package scp

import (
	"slices"
	"strings"
	"testing"
)

// seen lists the files that were written whole.
type seen []string

func (*seen) Writing(string)      {}
func (*seen) Placed(string)       {}
func (s *seen) Wrote(name string) { *s = append(*s, name) }

func relayed(target, client, sink string) (toSink, toClient string, files seen) {
	var a, b strings.Builder
	Relay(End{strings.NewReader(client), &b}, End{strings.NewReader(sink), &a}, target, &files)
	return a.String(), b.String(), files
}

const (
	upload  = "T1 0 1 0\nC0644 5 refused\n\x01cannot read x\nC0644 10 a b\nC0644 0 x\n\x00C0600 0 empty\n\x00"
	answers = "\x00\x00\x01denied\n\x00\x00\x00\x00"
)

func TestRelayKeepsItsPlacePastRefusalsAndContents(t *testing.T) {
	dir := t.TempDir()
	toSink, toClient, files := relayed(dir, upload, answers)
	if toSink != upload || toClient != answers || !slices.Equal(files, seen{dir + "/a b", dir + "/empty"}) {
		t.Errorf("got %q, %q and %q", toSink, toClient, files)
	}
}

func FuzzRelay(f *testing.F) {
	f.Add(upload, answers)
	f.Add("D0755 0 d\nE\nE\n", answers)
	f.Fuzz(func(t *testing.T, client, sink string) {
		if toSink, toClient, _ := relayed("target", client, sink); !strings.HasPrefix(client, toSink) || !strings.HasPrefix(sink, toClient) {
			t.Errorf("got %q and %q", toSink, toClient)
		}
	})
}
