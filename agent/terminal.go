package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"devgate/devbox"
)

// lentSession is the session ID of the terminal that a user hands to the agent. Jobs count from 1.
const lentSession = 0

func lentTerminalPart(name string) part {
	if name == "" {
		return part{}
	}
	return part{prompt: fmt.Sprintf(`# The user's terminal

The user has handed you their terminal %q, as session %d of write_stdin. Read it first, with empty chars. They may be
watching, and what you type there acts as them. Leave it running.`, name, lentSession)}
}

// useLent types into the user's terminal, waits until it is at rest or the time is up, and returns its text.
func (s shell) useLent(ctx context.Context, chars string, wait time.Duration, limit int) (result, error) {
	const rest = 300 * time.Millisecond
	began := time.Now()
	if chars != "" {
		err := s.once(ctx, func() error {
			_, err := s.box.WriteTerminal(ctx, s.lent, []byte(chars))
			return err
		})
		if errors.Is(err, devbox.ErrLinkLost) {
			err = errMaybeTyped
		}
		if err != nil {
			return result{}, err
		}
	}
	for {
		info, text, err := s.readLent(ctx)
		if err != nil {
			return result{}, err
		}
		waited := time.Since(began)
		atRest := info.Foreground == "" && info.Quiet >= rest && (chars == "" || waited >= rest)
		if atRest || info.Exit != nil || waited >= wait {
			return describeLent(info, text, limit), nil
		}
		select {
		case <-time.After(rest / 2):
		case <-ctx.Done():
			return result{}, context.Cause(ctx)
		}
	}
}

func (s shell) readLent(ctx context.Context) (info devbox.Terminal, text string, err error) {
	err = s.retry(ctx, func() (err error) {
		info, text, err = s.boxes.ReadTerminal(ctx, s.box.Info().Ref, s.lent)
		return err
	})
	return info, text, err
}

// checkLent fails unless the terminal exists.
func (s shell) checkLent(ctx context.Context) error {
	_, _, err := s.readLent(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return errorf(CodeNotFound, "--term: %v", err)
	}
	return err
}

func describeLent(info devbox.Terminal, text string, limit int) result {
	heading := "The terminal waits for input"
	switch {
	case info.Exit != nil:
		heading = exited(*info.Exit)
	case info.Foreground != "":
		heading = fmt.Sprintf("The terminal runs %.200q", info.Foreground)
	}
	heading += "\nIts last lines:\n"
	if len(text) > limit {
		text = strings.ToValidUTF8(text[len(text)-limit:], "")
	}
	return result{output: heading + text, command: &CommandState{OutputAt: len(heading)}}
}
