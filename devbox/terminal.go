package devbox

import (
	"context"

	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/store"
)

// Terminal describes a job with a PTY, whose screen the box keeps. Every StartJob with a PTY makes one.
type Terminal = wire.Terminal

// CheckTerminalName returns an error that states the rule, unless name is a terminal's name.
func CheckTerminalName(name string) error { return wire.CheckTerminalName(name) }

// StartTerminal runs a command, which must have a PTY, in a terminal that outlives the link and the gateway.
// It fails with fs.ErrExist if one of this name runs.
func (b *Box) StartTerminal(ctx context.Context, name string, command Command) (Terminal, error) {
	return call(ctx, b, wire.OpStartTerminal, wire.StartTerminal{Name: name, Command: command})
}

// AttachTerminal shows a terminal on a client of pty's size. If the name is new, or a client has seen its terminal
// end, it starts a login shell, with env. The Process takes keys and Resize, and its Close only detaches.
func (b *Box) AttachTerminal(ctx context.Context, name string, pty PTY, env []string) (Terminal, *Process, error) {
	info, stream, err := open(ctx, b, wire.OpAttachTerminal, wire.StartTerminal{Name: name, Command: Command{PTY: &pty, Env: env}})
	if err != nil {
		return Terminal{}, nil, err
	}
	return info, newProcess(stream, true), nil
}

// WriteTerminal types up to 1 MiB into a terminal.
func (b *Box) WriteTerminal(ctx context.Context, name string, data []byte) (Terminal, error) {
	return call(ctx, b, wire.OpWriteTerminal, wire.WriteTerminal{Name: name, Data: data})
}

// KillTerminal ends a terminal and every process that it started, and frees its name.
func (b *Box) KillTerminal(ctx context.Context, name string) (Terminal, error) {
	return call(ctx, b, wire.OpKillTerminal, name)
}

// Terminals lists a box's terminals; a stopped box has none. It starts nothing, and does not count as a use.
func (m *Manager) Terminals(ctx context.Context, ref Ref) ([]Terminal, error) {
	link, err := m.peek(ctx, ref)
	if link == nil {
		return nil, err
	}
	return wire.OpListTerminals.Call(ctx, link, "", wire.None{})
}

// ReadTerminal returns a terminal's scrollback and screen as lines with no control characters. It starts nothing,
// and does not count as a use.
func (m *Manager) ReadTerminal(ctx context.Context, ref Ref, name string) (Terminal, string, error) {
	link, err := m.peek(ctx, ref)
	if err != nil {
		return Terminal{}, "", err
	}
	if link == nil {
		return Terminal{}, "", wire.NoTerminal(name)
	}
	out, err := wire.OpReadTerminal.Call(ctx, link, "", name)
	return out.Terminal, printable.Text(out.Text), err
}

// peek returns the link to a box that runs, or nil. Unless the link is up, it takes the box's turn.
func (m *Manager) peek(ctx context.Context, ref Ref) (*wire.Link, error) {
	record, err := m.load(ctx, ref)
	if err != nil {
		return nil, err
	}
	e := m.acquire(ref)
	defer m.release(e)
	link := e.liveLink(record.ID)
	if link != nil || !record.Running {
		return link, nil
	}
	err = m.withBox(ctx, ref, func(ctx context.Context, e *entry, record store.Box) error {
		_, err := m.refresh(ctx, e, record)
		link = e.liveLink(record.ID)
		return err
	})
	return link, err
}
