package devbox

import (
	"context"
	"time"

	"devgate/internal/store"
)

// Info describes a box.
type Info struct {
	// ID is random, and differs when a thread's box is removed and made again.
	ID string
	Ref
	Running   bool
	Template  string
	Backend   string
	Image     string
	Isolation Isolation
	Created   time.Time
	Used      time.Time
}

func (m *Manager) describe(record store.Box) Info {
	info := Info{
		ID: record.ID, Ref: Ref{record.Owner, record.Thread}, Running: record.Running, Template: record.TemplateName,
		Backend: record.Backend, Image: record.Template.Image, Created: record.Created, Used: record.Used,
	}
	if backend, err := m.backend(record.Backend); err == nil {
		info.Isolation = backend.Isolation(record.Template)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if used, ok := m.used[record.ID]; ok {
		info.Used = used
	}
	return info
}

// Get describes a box, or fails with ErrNotFound. It starts nothing, and does not count as a use.
func (m *Manager) Get(ctx context.Context, ref Ref) (Info, error) {
	record, err := m.load(ctx, ref)
	if err != nil {
		return Info{}, err
	}
	return m.describe(record), nil
}

// List describes an owner's boxes, ordered by thread.
func (m *Manager) List(ctx context.Context, owner string) ([]Info, error) {
	records, err := m.config.Store.Boxes(ctx, owner)
	infos := make([]Info, len(records))
	for i, record := range records {
		infos[i] = m.describe(record)
	}
	return infos, err
}
