package gateway

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"devgate/devbox"
)

// The payloads of session requests, as in RFC 4254, section 6.

var errMalformed = errors.New("the request is malformed")

func unmarshal(payload []byte, into any) error {
	if ssh.Unmarshal(payload, into) != nil {
		return errMalformed
	}
	return nil
}

// parseText reads a request that is one string. Like sshd, it takes a NUL for an error.
func parseText(payload []byte) (string, error) {
	var request struct{ Text string }
	if unmarshal(payload, &request) != nil || strings.ContainsRune(request.Text, 0) {
		return "", errMalformed
	}
	return request.Text, nil
}

func parseEnv(payload []byte) (name, value string, err error) {
	var request struct{ Name, Value string }
	if unmarshal(payload, &request) != nil || strings.ContainsRune(request.Name+request.Value, 0) {
		return "", "", errMalformed
	}
	return request.Name, request.Value, nil
}

// isAcceptedEnv follows Debian's sshd: a client may describe its locale and its terminal, and no more.
func isAcceptedEnv(name string) bool {
	return slices.Contains([]string{"LANG", "COLORTERM", "NO_COLOR"}, name) ||
		strings.HasPrefix(name, "LC_") && !strings.Contains(name, "=")
}

func parsePTY(payload []byte) (*devbox.PTY, error) {
	const maxTerm, lastWithValue = 1024, 159
	var request struct {
		Term                         string
		Columns, Rows, Width, Height uint32
		Modes                        []byte
	}
	if unmarshal(payload, &request) != nil || len(request.Term) > maxTerm || strings.ContainsRune(request.Term, 0) {
		return nil, errMalformed
	}
	pty := &devbox.PTY{
		Term: request.Term, Modes: map[uint8]uint32{},
		Window: newWindow(request.Columns, request.Rows, request.Width, request.Height),
	}
	for modes := request.Modes; len(modes) > 0 && modes[0] != 0 && modes[0] <= lastWithValue; modes = modes[5:] {
		if len(modes) < 5 {
			return nil, errMalformed
		}
		pty.Modes[modes[0]] = binary.BigEndian.Uint32(modes[1:])
	}
	return pty, nil
}

func parseWindow(payload []byte) (devbox.Window, error) {
	var request struct{ Columns, Rows, Width, Height uint32 }
	err := unmarshal(payload, &request)
	return newWindow(request.Columns, request.Rows, request.Width, request.Height), err
}

func newWindow(columns, rows, width, height uint32) devbox.Window {
	fit := func(n uint32) uint16 { return uint16(min(n, math.MaxUint16)) }
	return devbox.Window{Columns: fit(columns), Rows: fit(rows), Width: fit(width), Height: fit(height)}
}

type x11Request struct {
	devbox.X11
	single bool
}

// parseX11 returns nil for a credential that sshd would refuse.
func parseX11(payload []byte) (*x11Request, error) {
	const maxField = 1024
	var request struct {
		Single           bool
		Protocol, Cookie string
		Screen           uint32
	}
	if err := unmarshal(payload, &request); err != nil {
		return nil, err
	}
	cookie, err := hex.DecodeString(request.Cookie)
	odd := strings.ContainsFunc(request.Protocol, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z') && !strings.ContainsRune("._-:/", r)
	})
	if err != nil || odd || len(cookie) > maxField || len(request.Protocol) > maxField {
		return nil, nil //nolint:nilerr // refused, not malformed
	}
	return &x11Request{devbox.X11{Protocol: request.Protocol, Cookie: cookie, Screen: request.Screen}, request.Single}, nil
}

// The signals that sshd lets a client send, and those that it reports by name.
var (
	sendableSignals = []string{"HUP", "INT", "KILL", "QUIT", "TERM", "USR1", "USR2"}
	namedSignals    = append([]string{"ABRT", "ALRM", "FPE", "ILL", "PIPE", "SEGV"}, sendableSignals...)
)

func exitRequest(exit devbox.Exit) (name string, payload []byte) {
	if exit.Signal == "" {
		return "exit-status", ssh.Marshal(struct{ Status uint32 }{uint32(exit.Code)})
	}
	if !slices.Contains(namedSignals, exit.Signal) {
		exit.Signal = "SIG@openssh.com"
	}
	return "exit-signal", ssh.Marshal(struct {
		Signal            string
		CoreDumped        bool
		Message, Language string
	}{Signal: exit.Signal, CoreDumped: exit.CoreDumped})
}
