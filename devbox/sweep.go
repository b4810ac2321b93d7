package devbox

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/store"
)

const (
	sweepEvery = time.Second
	// sweepRetry is the pause after a box could not be stopped or deleted, as when its engine is down.
	sweepRetry = 30 * time.Second
	maxSweeps  = 16
)

// sweep stops and deletes boxes whose lifetimes have passed.
func (m *Manager) sweep() {
	var underWay sync.Map // box ids
	slots := make(chan struct{}, maxSweeps)
	for m.pause(sweepEvery) {
		m.watchWork()
		due, err := m.config.Store.DueBoxes(m.ctx, time.Now())
		m.report("cannot read the store", err)
		for _, record := range due {
			if _, taken := underWay.LoadOrStore(record.ID, true); taken {
				continue
			}
			slots <- struct{}{}
			started := m.background(func() {
				defer underWay.Delete(record.ID)
				err := m.withBox(m.ctx, Ref{record.Owner, record.Thread}, m.expire)
				<-slots
				if err != nil && !errors.Is(err, ErrNotFound) {
					m.report("cannot end the idle box "+record.ID, err)
					m.pause(sweepRetry)
				}
			})
			if !started {
				return
			}
		}
	}
}

// pause returns false if the manager closes first.
func (m *Manager) pause(length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-m.ctx.Done():
		return false
	}
}

// expire stops or deletes a box during its turn, unless it turns out to have been in use.
func (m *Manager) expire(ctx context.Context, e *entry, record store.Box) error {
	record, err := m.refresh(ctx, e, record)
	if err != nil {
		return err
	}
	if err := m.noteTerminals(ctx, e, record); err != nil {
		return err
	}
	if err := m.noteWork(ctx, e); err != nil {
		return err
	}
	used := m.lastUse(record)
	passed := func(lifetime time.Duration) bool { return lifetime > 0 && time.Since(used) >= lifetime }
	switch {
	case passed(record.DeleteAfter()):
		if err = m.removeUnused(ctx, e, used, io.Discard); errors.Is(err, errUnsettled) {
			return m.spare(ctx, e, err)
		} else if !errors.Is(err, ErrBusy) {
			return err
		}
		used = time.Now()
	case record.Running && passed(time.Duration(record.Template.IdleStop)):
		if g, unused := m.detachUnused(e, record, used); unused {
			record.Used = used
			return m.stop(ctx, e, record, g, nil, io.Discard)
		}
		used = time.Now()
	}
	// So that it is not due again before its time.
	return m.config.Store.RecordUse(ctx, map[string]time.Time{record.ID: used})
}

// spare gives another lifetime to an expired box whose before_stop has failed, and stops it.
func (m *Manager) spare(ctx context.Context, e *entry, why error) error {
	record, err := m.load(ctx, e.ref)
	if err != nil {
		return err
	}
	m.config.Log.Warn("keeping an expired box", "owner", record.Owner, "thread", record.Thread, "box", record.ID, "error", why)
	record.Used, record.Notice = time.Now(), "this box was kept past its lifetime, because "+printable.Line(why.Error())
	if g, unused := m.detachUnused(e, record, record.Used); unused {
		return m.halt(ctx, e, record, g, nil)
	}
	return m.config.Store.PutBox(ctx, record)
}

// noteTerminals counts a terminal's foreground job, and its last output, as a use of its box.
func (m *Manager) noteTerminals(ctx context.Context, e *entry, record store.Box) error {
	link := e.liveLink(record.ID)
	if link == nil {
		return nil
	}
	terminals, err := wire.OpListTerminals.Call(ctx, link, "", wire.None{})
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, terminal := range terminals {
		active := time.Now()
		if terminal.Foreground == "" {
			active = active.Add(-max(terminal.Quiet, 0))
		}
		if active.After(m.used[record.ID]) {
			m.used[record.ID] = active
		}
	}
	return err
}
