//go:build linux

package guest

import (
	"bytes"
	"testing"

	"devgate/internal/box/screen"
	"devgate/internal/link/wire"
)

func TestEmulatorsPanicCostsOnlyTheScreen(t *testing.T) {
	v := &viewer{window: wire.Window{Columns: 80, Rows: 24}, wake: make(chan struct{}, 1)}
	term := &terminal{screen: screen.New(sizeOf(v.window)), viewers: map[*viewer]struct{}{v: {}}}
	term.withScreen(func() { panic("a fault") })
	term.show([]byte("afterwards"))
	if data, painted := term.collect(v, false); !painted || !bytes.Contains(data, []byte("afterwards")) {
		t.Errorf("the viewer got %q, want a painting with the later output", data)
	}
}
