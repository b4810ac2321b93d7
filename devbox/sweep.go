package devbox

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"devgate/internal/store"
	"devgate/internal/wire"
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
	used := m.lastUse(record)
	passed := func(lifetime time.Duration) bool { return lifetime > 0 && time.Since(used) >= lifetime }
	deleting, stopping := passed(record.DeleteAfter()), record.Running && passed(time.Duration(record.Template.IdleStop))
	if deleting || stopping {
		if g, unused := m.detachUnused(e, record, used); unused {
			if record.Used = used; !deleting {
				return m.stop(ctx, e, record, g, nil, io.Discard)
			}
			m.beforeStop(ctx, record, g, io.Discard)
			return m.remove(e, record, g)
		}
		used = time.Now()
	}
	// So that it is not due again before its time.
	return m.config.Store.RecordUse(ctx, map[string]time.Time{record.ID: used})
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
