package gateway

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

type sample struct {
	name    string
	payload []byte
}

func fields(values ...any) []byte {
	var payload []byte
	for _, value := range values {
		switch value := value.(type) {
		case string:
			payload = append(payload, ssh.Marshal(struct{ V string }{value})...)
		case int:
			payload = append(payload, ssh.Marshal(struct{ V uint32 }{uint32(value)})...)
		case bool:
			payload = append(payload, ssh.Marshal(struct{ V bool }{value})...)
		}
	}
	return payload
}

var (
	sessionSamples = []sample{
		{"env", fields("LANG", "C")},
		{"pty-req", fields("xterm", 80, 24, 0, 0, "\x35\x00\x00\x00\x01\x00")},
		{"x11-req", fields(false, "MIT-MAGIC-COOKIE-1", "00ff", 0)},
		{"window-change", fields(80, 24, 0, 0)},
		{"signal", fields("TERM")},
		{"exec", fields("true")},
		{"subsystem", fields("sftp")},
	}
	globalSamples = []sample{
		{"tcpip-forward", fields("localhost", 0)},
		{"cancel-tcpip-forward", fields("localhost", 2000)},
		{"streamlocal-forward@openssh.com", fields("/tmp/socket")},
		{"cancel-streamlocal-forward@openssh.com", fields("/tmp/socket")},
	}
	channelSamples = []sample{
		{"direct-tcpip", fields("127.0.0.1", 2000, "127.0.0.1", 1)},
		{"direct-streamlocal@openssh.com", fields("/tmp/none", "", 0)},
	}
)

func FuzzRequestsAreParsedOrRefused(f *testing.F) {
	for _, s := range slices.Concat(sessionSamples, globalSamples, channelSamples) {
		f.Add(s.payload)
		f.Add(append([]byte{0xff, 0xff, 0xff, 0xff}, s.payload...))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		var accepted []string
		if text, err := parseText(payload); err == nil {
			accepted = append(accepted, text)
			isTransfer(text)
		}
		if name, value, err := parseEnv(payload); err == nil && isAcceptedEnv(name) {
			if accepted = append(accepted, name, value); strings.Contains(name, "=") {
				t.Errorf("the variable %q would set another", name)
			}
		}
		if pty, err := parsePTY(payload); err == nil {
			accepted = append(accepted, pty.Term)
		}
		if x11, _ := parseX11(payload); x11 != nil && strings.ContainsAny(x11.Protocol, " \n\x00") {
			t.Errorf("the X11 protocol %q would add words to the input of ~/.ssh/rc", x11.Protocol)
		}
		if _, err := parseWindow(payload); (err == nil) != (len(payload) == 16) {
			t.Errorf("a window-change of %d bytes gives %v", len(payload), err)
		}
		if strings.ContainsRune(strings.Join(accepted, ""), 0) {
			t.Errorf("a NUL got into %q", accepted)
		}
	})
}

// broken returns payloads that are certainly malformed: cut short, or with an absurd length.
func broken(s sample) [][]byte {
	all := [][]byte{nil, s.payload[:3], append([]byte{0xff, 0xff, 0xff, 0xff, 0xff}, s.payload...)}
	if s.name != "direct-streamlocal@openssh.com" { // whose last fields are reserved
		all = append(all, s.payload[:len(s.payload)-1])
	}
	return all
}

func TestAMalformedRequestEndsOnlyItsChannel(t *testing.T) {
	t.Parallel()
	client := newRig(t, time.Minute).dial()
	bystander, err := client.NewSession()
	must(t, err)
	stdin, err := bystander.StdinPipe()
	must(t, err)
	var echoed strings.Builder
	bystander.Stdout = &echoed
	must(t, bystander.Start("cat"))

	for _, s := range sessionSamples {
		for _, payload := range broken(s) {
			channel, requests, err := client.OpenChannel("session", nil)
			must(t, err)
			if granted, _ := channel.SendRequest(s.name, true, payload); granted {
				t.Fatalf("%s %x was granted", s.name, payload)
			}
			ssh.DiscardRequests(requests) // returns when the gateway closes the channel
		}
	}
	for _, s := range globalSamples {
		for _, payload := range broken(s) {
			if granted, _, err := client.SendRequest(s.name, true, payload); granted || err != nil {
				t.Fatalf("%s %x: granted %v, error %v", s.name, payload, granted, err)
			}
		}
	}
	for _, s := range channelSamples {
		for _, payload := range broken(s) {
			if _, _, err := client.OpenChannel(s.name, payload); err == nil || !strings.Contains(err.Error(), errMalformed.Error()) {
				t.Fatalf("%s %x: %v", s.name, payload, err)
			}
		}
	}
	// Requests with a byte changed may be valid, and come in any order. The box has no network.
	random := rand.New(rand.NewPCG(4, 2))
	for range 200 {
		channel, requests, err := client.OpenChannel("session", nil)
		must(t, err)
		go ssh.DiscardRequests(requests)
		for range 5 {
			s := sessionSamples[random.IntN(len(sessionSamples))]
			payload := slices.Clone(s.payload)
			if s.name != "exec" {
				payload[random.IntN(len(payload))] = byte(random.Uint32())
			}
			_, _ = channel.SendRequest(s.name, true, payload)
		}
		channel.Close()
	}

	_, err = stdin.Write([]byte("still here"))
	must(t, err)
	must(t, stdin.Close())
	must(t, bystander.Wait())
	if echoed.String() != "still here" {
		t.Errorf("the other session echoed %q", echoed.String())
	}
}
