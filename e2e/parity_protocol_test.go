package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

// protocolCases are the parity cases that need a request which OpenSSH's client never sends, or a reply that it hides.
// Libraries and editors send and read these.
func protocolCases() []*parityCase {
	return []*parityCase{
		protocolCase("a_signal_reaches_the_whole_process_group", strings.Repeat("signal true\nexit-status 3\n", 6), func(p *probe) {
			for _, name := range []string{"HUP", "INT", "QUIT", "TERM", "USR1", "USR2"} {
				s := p.session()
				// The outer shell runs its trap only when the inner one has ended.
				s.start(`ulimit -c 0; trap 'exit 3' ` + name + `; sh -c 'echo up; exec sleep 600'`)
				s.readLine()
				s.ask("signal", name)
				s.printEnd()
			}
		}, signals),
		protocolCase("other_signals_and_early_ones_are_refused", "signal false\nsignal false\nsignal false\nsignal false\nsignal true\nexit-signal KILL core=false \"\" \"\"\n", func(p *probe) {
			s := p.session()
			s.ask("signal", "TERM")
			s.start("echo up; exec sleep 600")
			s.readLine()
			for _, name := range []string{"STOP", "SIGTERM", "", "KILL"} {
				s.ask("signal", name)
			}
			s.printEnd()
		}, signals),
		protocolCase("exit_signal_uses_the_names_of_the_rfc", `exit-signal ABRT core=false "" ""
exit-signal ALRM core=false "" ""
exit-signal PIPE core=false "" ""
exit-signal USR1 core=false "" ""
exit-signal SIG@openssh.com core=false "" ""
`, func(p *probe) {
			for _, name := range []string{"ABRT", "ALRM", "PIPE", "USR1", "VTALRM"} {
				s := p.session()
				// The kernel ignores a limit of 0 where cores go to a program, but no process that is not dumpable has one.
				s.start(`exec python3 -c 'import ctypes, os, signal; n = signal.SIG` + name +
					`; ctypes.CDLL(None).prctl(4, 0); signal.signal(n, signal.SIG_DFL); os.kill(os.getpid(), n)'`)
				s.printEnd()
			}
		}),
		protocolCase("a_session_starts_only_once", "exec false\nshell false\nsubsystem false\nenv false\npty-req false\nfirst\nexit-status 0\n", func(p *probe) {
			s := p.session()
			s.start("cat; echo first")
			s.ask("exec", "echo second")
			s.ask("shell")
			s.ask("subsystem", "sftp")
			s.ask("env", "LC_LATE", "1")
			s.ask("pty-req", "xterm", 80, 24, 0, 0, "")
			s.printRest()
		}),
		protocolCase("a_session_is_still_usable_after_refusals", "subsystem false\nunknown@example.com false\nkeepalive@openssh.com false\nbreak false\nran\nexit-status 0\n", func(p *probe) {
			s := p.session()
			s.ask("subsystem", "no-such-subsystem")
			s.ask("unknown@example.com")
			s.ask("keepalive@openssh.com")
			s.ask("break", 100)
			s.start("echo ran")
			s.printRest()
		}),
		protocolCase("env_answers_truthfully_and_the_last_value_wins", "env true\nenv true\nenv false\nLC_OWN=2\nexit-status 0\n", func(p *probe) {
			s := p.session()
			s.ask("env", "LC_OWN", "1")
			s.ask("env", "LC_OWN", "2")
			s.ask("env", "OWN", "3")
			s.start("env | grep -E '^(LC_)?OWN='")
			s.printRest()
		}),
		protocolCase("a_resize_before_the_command_counts", "pty-req true\nwindow-change true\n50 132 640 480\nexit-status 0\n", func(p *probe) {
			s := p.session()
			s.ask("pty-req", "xterm", 80, 24, 0, 0, "")
			s.ask("window-change", 132, 50, 640, 480)
			s.start(`python3 -c 'import fcntl, struct, termios; print(*struct.unpack("4H", fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))))'`)
			s.printRest()
		}),
		protocolCase("unknown_terminal_modes_are_passed_over", "pty-req true\nunset -echo\nexit-status 0\n", func(p *probe) {
			s := p.session()
			const unknown, echoOff, end = "\x63\x00\x00\x00\x01", "\x35\x00\x00\x00\x00", "\x00"
			s.ask("pty-req", "", 80, 24, 0, 0, unknown+echoOff+end)
			s.start(`echo $(tr '\0' '\n' </proc/$$/environ | grep ^TERM= || echo unset) $(stty -a | grep -ow -- '-\?echo')`)
			s.printRest()
		}),
		protocolCase("a_terminal_takes_a_break", "pty-req true\nbreak true\nexit-status 0\n", func(p *probe) {
			s := p.session()
			s.ask("pty-req", "xterm", 80, 24, 0, 0, "")
			s.start("read -r")
			s.ask("break", 100)
			s.write("\n")
			s.readLine()
			s.printEnd()
		}),
		protocolCase("an_empty_command_ends_well", "exit-status 0\n", func(p *probe) {
			s := p.session()
			s.start("")
			s.printRest()
		}),
		protocolCase("sftp_ends_with_a_status_when_its_input_does", "subsystem true\nexit-status 0\n", func(p *probe) {
			s := p.session()
			s.ask("subsystem", "sftp")
			s.printRest()
		}),
		protocolCase("unknown_channels_are_refused", "refused\nrefused\nrefused\nrefused\nran\nexit-status 0\n", func(p *probe) {
			for _, kind := range []string{"unknown@example.com", "x11", "forwarded-tcpip", "auth-agent@openssh.com"} {
				_, _, err := p.conn.OpenChannel(kind, nil)
				if _, refused := errors.AsType[*ssh.OpenChannelError](err); refused {
					p.print("refused")
				}
			}
			s := p.session()
			s.start("echo ran")
			s.printRest()
		}),
		protocolCase("global_requests_are_answered", "keepalive@openssh.com false\nunknown@example.com false\ncancel-tcpip-forward false\ntcpip-forward false\n"+
			"tcpip-forward true\ntcpip-forward false\ncancel-tcpip-forward true\ncancel-tcpip-forward false\n", func(p *probe) {
			port := freePort()
			p.ask("keepalive@openssh.com")
			p.ask("unknown@example.com")
			p.ask("cancel-tcpip-forward", "localhost", port)
			p.ask("tcpip-forward", "localhost", 1<<31+port)
			for _, request := range []string{"tcpip-forward", "tcpip-forward", "cancel-tcpip-forward", "cancel-tcpip-forward"} {
				p.ask(request, "localhost", port)
			}
		}),
		protocolCase("a_forwarded_connection_names_both_its_ends", "tcpip-forward true\nlocalhost true 127.0.0.1 true\n", func(p *probe) {
			port, from := freePort(), freePort()
			opened := p.conn.HandleChannelOpen("forwarded-tcpip")
			p.ask("tcpip-forward", "localhost", port)
			p.session().start(fmt.Sprintf("socat -u TCP:%s,sourceport=%d -", loopback(port), from))
			var ends struct {
				Host       string
				Port       uint32
				Origin     string
				OriginPort uint32
			}
			if channel, ok := <-opened; ok {
				p.check(ssh.Unmarshal(channel.ExtraData(), &ends))
				p.print(ends.Host, int(ends.Port) == port, ends.Origin, int(ends.OriginPort) == from)
			}
		}),
	}
}

func protocolCase(name, want string, script func(*probe), marks ...string) *parityCase {
	return &parityCase{topic: "protocol", name: name, want: want, marks: marks, run: func(_ testing.TB, c *client) (seen observation) {
		var p probe
		defer func() {
			switch failure := recover().(type) {
			case nil:
			case probeFailure:
				p.print("(failed:", failure.cause.Error()+")")
			default:
				panic(failure)
			}
			seen.output = p.output.String()
		}()
		conn, err := c.dial()
		p.check(err)
		defer conn.Close()
		p.conn = conn
		script(&p)
		return seen
	}}
}

// A probe is a connection that writes down what the server answers. An error ends its script, and is part of the output.
type probe struct {
	conn   *ssh.Client
	output strings.Builder
}

type probeFailure struct{ cause error }

func (p *probe) check(err error) {
	if err != nil {
		panic(probeFailure{err})
	}
}

func (p *probe) print(values ...any) { fmt.Fprintln(&p.output, values...) }

// ask sends a global request, and prints whether it was granted.
func (p *probe) ask(request string, fields ...any) {
	granted, _, err := p.conn.SendRequest(request, true, payload(fields))
	p.check(err)
	p.print(request, granted)
}

// payload encodes strings and ints as SSH's string and uint32.
func payload(fields []any) []byte {
	var encoded []byte
	for _, field := range fields {
		if number, ok := field.(int); ok {
			encoded = append(encoded, ssh.Marshal(struct{ N uint32 }{uint32(number)})...)
		} else {
			encoded = append(encoded, ssh.Marshal(struct{ S string }{field.(string)})...)
		}
	}
	return encoded
}

type probeSession struct {
	probe    *probe
	channel  ssh.Channel
	requests <-chan *ssh.Request
	stdout   *bufio.Reader
}

func (p *probe) session() *probeSession {
	channel, requests, err := p.conn.OpenChannel("session", nil)
	p.check(err)
	return &probeSession{probe: p, channel: channel, requests: requests, stdout: bufio.NewReader(channel)}
}

// ask sends a request, and prints whether it was granted.
func (s *probeSession) ask(request string, fields ...any) {
	granted, err := s.channel.SendRequest(request, true, payload(fields))
	s.probe.check(err)
	s.probe.print(request, granted)
}

func (s *probeSession) start(command string) {
	granted, err := s.channel.SendRequest("exec", true, payload([]any{command}))
	s.probe.check(err)
	if !granted {
		s.probe.check(errors.New("exec was refused"))
	}
}

func (s *probeSession) write(text string) {
	_, err := io.WriteString(s.channel, text)
	s.probe.check(err)
}

func (s *probeSession) readLine() {
	_, err := s.stdout.ReadString('\n')
	s.probe.check(err)
}

// printRest ends the input, and prints the remaining output and how the command ended.
func (s *probeSession) printRest() {
	_ = s.channel.CloseWrite() // fails if the command has ended already
	rest, err := io.ReadAll(s.stdout)
	s.probe.check(err)
	s.probe.output.WriteString(strings.ReplaceAll(string(rest), "\r\n", "\n"))
	s.printEnd()
}

// printEnd waits for the channel to close, and prints what the server said of the command's end.
func (s *probeSession) printEnd() {
	for request := range s.requests {
		switch request.Type {
		case "exit-status":
			var exit struct{ Status uint32 }
			s.probe.check(ssh.Unmarshal(request.Payload, &exit))
			s.probe.print(request.Type, exit.Status)
		case "exit-signal":
			var exit struct {
				Signal            string
				Core              bool
				Message, Language string
			}
			s.probe.check(ssh.Unmarshal(request.Payload, &exit))
			s.probe.print(request.Type, exit.Signal, fmt.Sprintf("core=%t %q %q", exit.Core, exit.Message, exit.Language))
		default:
			_ = request.Reply(false, nil)
		}
	}
}
