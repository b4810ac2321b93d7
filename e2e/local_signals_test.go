package e2e

import "testing"

func TestLocalBoxInheritsNothingOfTheGatewaysSignals(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onLocal, "")
	g.stop()
	g.launcher = []string{"env", "--block-signal", "--ignore-signal", program(t)}
	g.start()
	// The shell gives way to grep at once, so that it sets no signals of its own.
	g.as(alice, "main").ssh("exec grep -E '^Sig(Blk|Ign)' /proc/self/status").
		prints("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n")
}
