package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"devgate/devbox"
)

func startOnTerminal(t *testing.T, client *ssh.Client, line string) (*ssh.Session, io.Writer, *bufio.Reader) {
	session, err := client.NewSession()
	must(t, err)
	must(t, session.RequestPty("xterm", 24, 80, nil))
	stdin, err := session.StdinPipe()
	must(t, err)
	stdout, err := session.StdoutPipe()
	must(t, err)
	must(t, session.Start(line))
	return session, stdin, bufio.NewReader(stdout)
}

func TestUnreadWindowChangesHoldUpNothing(t *testing.T) {
	t.Parallel()
	for user, line := range map[string]string{
		"main":       `until [ "$(stty size)" = "1000 80" ]; do sleep 0.02; done`,
		"agent+main": `exec --tty until [ "$(stty size)" = "1000 80" ]; do sleep 0.02; done`,
	} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, time.Minute)
			r.client.User = user
			client := r.dial()
			defer time.AfterFunc(time.Minute, func() { client.Close() }).Stop()
			must(t, r.boxes.Stop(t.Context(), testBox, nil))
			var session *ssh.Session
			// The box cannot start while it is read.
			must(t, r.boxes.Read(t.Context(), testBox, func(context.Context, *devbox.Box) error {
				session, _, _ = startOnTerminal(t, client, line)
				for rows := range 1000 {
					must(t, session.WindowChange(rows+1, 80))
				}
				_, _, err := client.SendRequest("keepalive@openssh.com", true, nil)
				return err
			}))
			must(t, session.Wait())
		})
	}
}

func TestCtrlCGetsPastUnreadKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t, time.Minute)
	r.client.User = "agent+main"
	client := r.dial()
	defer time.AfterFunc(time.Minute, func() { client.Close() }).Stop()
	session, keys, screen := startOnTerminal(t, client, "exec echo up; sleep 600")
	_, err := screen.ReadString('\n')
	must(t, err)
	for _, key := range strings.Repeat("x", 1000) + "\x03" {
		_, err := keys.Write([]byte{byte(key)})
		must(t, err)
		_, _, err = client.SendRequest("keepalive@openssh.com", true, nil) // so that each key comes alone
		must(t, err)
	}
	if _, ended := errors.AsType[*ssh.ExitError](session.Wait()); !ended {
		t.Error("Ctrl-C did not end the command")
	}
}

func TestTheKeyboardLosesNoneOfALongPaste(t *testing.T) {
	paste := strings.Repeat("0123456789", 300_000)
	keys := newKeyboard(t.Context())
	go keys.watch(strings.NewReader(paste), nil)
	if got, err := io.ReadAll(keys); err != nil || string(got) != paste {
		t.Errorf("got %d bytes of %d, and %v", len(got), len(paste), err)
	}
}
