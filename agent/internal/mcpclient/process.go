package mcpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"devgate/devbox"
	"devgate/internal/await"
)

// process is a server's program, wherever it runs.
type process struct {
	stdin      io.Writer
	closeStdin func()
	// wait copies the output, and then says how the program ended.
	wait func() string
	// kill ends it and what it has started.
	kill func()
}

// inherited is all that a server gets of the gateway's environment unasked.
var inherited = []string{"PATH", "HOME", "LANG", "TMPDIR"}

func (c *Client) environment() (env []string) {
	server := c.config.Server
	for name, value := range server.Env {
		env = append(env, name+"="+value)
	}
	for name, source := range server.EnvFrom {
		env = append(env, name+"="+server.Credentials[source])
	}
	return env
}

func (c *Client) startBesideGateway(_ context.Context, stdout, stderr io.Writer) (process, error) {
	cmd := exec.Command(c.config.Server.Command, c.config.Server.Args...)
	cmd.Env = []string{} // nil would stand for the gateway's
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Env = append(cmd.Env, c.environment()...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, endPatience/4
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		c.config.Log.Warn("cannot start an MCP server", "error", err)
		return process{}, errors.New("the gateway's log has the cause")
	}
	ended := make(chan struct{})
	signal := func(signal syscall.Signal) { _ = syscall.Kill(-cmd.Process.Pid, signal) }
	return process{
		stdin: stdin, closeStdin: func() { _ = stdin.Close() },
		wait: func() string {
			defer close(ended)
			_ = cmd.Wait()
			signal(syscall.SIGKILL)
			return fmt.Sprintf("it ended (%v)", cmd.ProcessState)
		},
		kill: func() {
			// A client of a container engine passes this one on.
			signal(syscall.SIGTERM)
			if !await.For(ended, endPatience) {
				signal(syscall.SIGKILL)
			}
		},
	}, nil
}

func (c *Client) startInBox(ctx context.Context, stdout, stderr io.Writer) (process, error) {
	// syntax.Quote refuses a line break for sh, and an argument may be a whole program.
	script := "exec"
	for _, word := range append([]string{c.config.Server.Command}, c.config.Server.Args...) {
		script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	command := devbox.Script(script)
	command.Env, command.KillOnHangUp = c.environment(), true
	p, err := c.config.Box.Start(ctx, command)
	if err != nil {
		return process{}, err
	}
	kill := func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*endPatience)
		defer cancel()
		_ = p.Kill(ctx) // failing that, the hang-up does it
		_ = p.Close()
	}
	return process{
		stdin: p, closeStdin: func() { _ = p.CloseWrite() }, kill: kill,
		wait: func() string {
			defer p.Close()
			var leftovers *time.Timer // a child can keep the output open
			exit, err := p.Wait(devbox.Output{
				Stdout: stdout, Stderr: stderr, Exited: func(devbox.Exit) { leftovers = time.AfterFunc(endPatience/4, kill) },
			})
			if leftovers == nil {
				return fmt.Sprintf("it was lost (%v)", err)
			}
			leftovers.Stop()
			return fmt.Sprintf("it ended (exit status %d)", exit.Code)
		},
	}, nil
}
