package backendtest

import (
	"strings"
	"testing"

	"devgate/devbox"
)

// SFTP has a connection of its own on some backends, and must be a process like any other on all.
func testSFTPProcess(t *testing.T, box *devbox.Box) {
	const hello, emptyPacket = "\x00\x00\x00\x05\x01\x00\x00\x00\x03", "\x00\x00\x00\x00"
	session := func(input string) (string, string, devbox.Exit) {
		process := start(t, box, devbox.Command{Builtin: []string{"sftp"}})
		_, _ = process.Write([]byte(input)) // it may end first; its output shows what it got
		_ = process.CloseWrite()
		return wait(t, process)
	}
	greeting, stderr, exit := session(hello)
	equal(t, "the greeting has the extensions", strings.Contains(greeting, "limits@openssh.com"), true)
	equal(t, "stderr", stderr, "")
	equal(t, "exit", exit, devbox.Exit{})

	// The server ends with most of this unread.
	stdout, stderr, exit := session(hello + emptyPacket + strings.Repeat("x", 900<<10))
	equal(t, "the reply before a bad packet", stdout, greeting)
	equal(t, "stderr names the fault", strings.Contains(stderr, "a packet of 0 bytes"), true)
	equal(t, "exit", exit, devbox.Exit{Code: 1})
}
