// Package devbox gives each owner and thread a box, and is the way to all that happens inside one:
// processes, jobs, files and sockets. It knows nothing of logins or models.
package devbox

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"devgate/devbox/egress"
	"devgate/devbox/egress/secrets"
	"devgate/devbox/internal/granted"
	"devgate/internal/config"
	"devgate/internal/store"
)

// Config is what a Manager needs.
type Config struct {
	Store *store.Store
	// Dir is a folder in the state directory, for the sockets of links.
	Dir      string
	Backends map[string]Backend
	// Settings has each template's Backend filled in.
	Settings *config.Live
	// Private lists the gateway's own files, which no grant gives a box.
	Private []string
	// Egress serves the boxes whose network mode is proxy.
	Egress *egress.Proxy
	// Tags, unless nil, seals the copy of its record that each box has on its backend.
	Tags cipher.AEAD
	// Started, unless nil, is told how long a "new", "warm" or "existing" box took to start, or why it did not.
	Started func(backend, kind string, took time.Duration, err error)
	// Audit gets the events of the audit log.
	Audit, Log *slog.Logger
}

// Manager makes, starts, stops and removes boxes. It is safe for concurrent use.
type Manager struct {
	config Config
	// ctx ends at Close. Work on a box runs under it, not under the context of whoever asked, so that a
	// client that gives up and tries again finds its image pull further along.
	ctx    context.Context
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup
	// sessions has the *egress.Session of each *wire.Link to a box behind the proxy.
	sessions sync.Map
	starts   starts
	// doubted holds the names of backends that are to be reconciled again.
	doubted sync.Map
	// engines has, by backend, what Engine last returned.
	engines sync.Map

	// mu guards the fields below, and is never held while waiting.
	mu      sync.Mutex
	closed  bool
	entries map[Ref]*entry
	// used holds times of use, by box id, that are not yet in the store.
	used map[string]time.Time
	// claimed holds the ids of resources that no box refers to, but that someone is working on.
	claimed map[string]bool
	// pools is by template.
	pools map[string]*pool
}

var errClosed = errors.New("the gateway is shutting down; try again shortly")

// NewManager returns a manager, and starts to reconcile the backends with the store.
func NewManager(c Config) *Manager {
	m := &Manager{config: c, entries: map[Ref]*entry{}, used: map[string]time.Time{}, claimed: map[string]bool{}}
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	// Before any login, which would give a new box to a thread whose own is yet to be found.
	surveyed := m.surveyAfterRestore()
	m.background(func() { m.maintain(surveyed) })
	m.background(m.sweep)
	m.background(m.followTemplates)
	return m
}

// Close drops the links, removes the warm boxes and waits for the manager's own work. Other boxes keep running.
func (m *Manager) Close() error {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.cancel(errClosed)
	m.tasks.Wait()
	return m.flushUse(context.Background())
}

// background runs task on a goroutine that Close waits for, unless the manager is closed.
func (m *Manager) background(task func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.tasks.Go(task)
	}
	return !m.closed
}

// Options is what Open needs should the box be new or stopped.
type Options struct {
	// Template names the template of a new box; "default" if empty.
	Template string
	// Manifest, TTL and Labels are for a new box too. TTL replaces the template's delete_after.
	Manifest *config.Manifest
	TTL      time.Duration
	Labels   map[string]string
	// Seed fills a new box's empty workspace, in place of the template's layout.
	Seed func(context.Context, *Box) error
	// Existing makes Open fail with ErrNotFound in place of making a box.
	Existing bool
	// KeepStopped makes Open fail with ErrStopped in place of starting a box that was stopped on purpose.
	KeepStopped bool
	// Progress gets lines about steps that take long, and about harm that came to the box.
	Progress io.Writer

	// relinking is the open use that has lost its link, if that is who asks.
	relinking *Box
}

// Open returns the box of an owner and thread, made and started if need be. The caller must close it.
// On a box that runs, it calls no engine and writes nothing to disk.
func (m *Manager) Open(ctx context.Context, ref Ref, options Options) (*Box, error) {
	if err := CheckThread(ref.Thread); err != nil {
		return nil, err
	}
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	e := m.acquire(ref)
	for range maxAttempts {
		if box := m.beginUse(e); box != nil {
			return box, nil
		}
		if err := m.ready(ctx, e, options); err != nil {
			m.release(e)
			return nil, err
		}
	}
	m.release(e)
	return nil, fmt.Errorf("the box of thread %s stops as soon as it starts; see the gateway's log", ref.Thread)
}

// maxAttempts bounds how often a caller starts a box that others keep stopping.
const maxAttempts = 4

// beginUse returns a use of e's box if its link is up. The use takes over the caller's hold on e.
func (m *Manager) beginUse(e *entry) *Box {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.link == nil || !e.link.Alive() || e.record.Notice != "" {
		return nil
	}
	u := &use{manager: m, entry: e, info: m.describe(e.record), account: e.account, config: e.record.Template, stopped: make(chan struct{})}
	u.ctx, u.cancel = context.WithCancelCause(context.Background())
	e.uses[u] = struct{}{}
	m.touch(e.record.ID)
	return &Box{use: u}
}

func (m *Manager) endUse(u *use) {
	m.touch(u.info.ID)
	u.entry.mu.Lock()
	delete(u.entry.uses, u)
	u.entry.mu.Unlock()
	m.release(u.entry)
}

func (m *Manager) touch(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used[id] = time.Now()
}

// flushUse writes the times of use to the store, off the path of logins.
func (m *Manager) flushUse(ctx context.Context) error {
	m.mu.Lock()
	entries := slices.Collect(maps.Values(m.entries))
	m.mu.Unlock()
	// After a crash, a box that was in use for weeks on end must not look as if it had been idle.
	for _, e := range entries {
		e.mu.Lock()
		if len(e.uses) > 0 {
			m.touch(e.record.ID)
		}
		e.mu.Unlock()
	}
	m.mu.Lock()
	used := maps.Clone(m.used)
	m.mu.Unlock()
	if len(used) == 0 {
		return nil
	}
	if err := m.config.Store.RecordUse(ctx, used); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.used, func(id string, at time.Time) bool { return at.Equal(used[id]) })
	return nil
}

// noteStart leaves out a start that was called off, which is no failure.
func (m *Manager) noteStart(ctx context.Context, backend, kind string, began time.Time, err error) {
	if m.config.Started != nil && ctx.Err() == nil {
		m.config.Started(backend, kind, time.Since(began), err)
	}
}

// folders is what boxes may copy and bind of the gateway's files.
func (m *Manager) folders() granted.Folders {
	settings := m.config.Settings.Get()
	return granted.Folders{Grants: settings.Grants, Private: slices.Concat(secrets.Files(settings.Secrets), settings.BackendCredentials(), m.config.Private)}
}

func (m *Manager) backend(name string) (Backend, error) {
	if backend, ok := m.config.Backends[name]; ok {
		return backend, nil
	}
	return nil, fmt.Errorf("the backend %q is no longer in the gateway's config; its operator must put it back", name)
}

// kindError has a message for users, and matches one of this package's errors.
type kindError struct {
	kind    error
	message string
}

func (e *kindError) Error() string { return e.message }
func (e *kindError) Unwrap() error { return e.kind }

func failure(kind error, format string, arguments ...any) error {
	return &kindError{kind, fmt.Sprintf(format, arguments...)}
}

func noBox(ref Ref) error {
	return failure(ErrNotFound, "thread %s has no box; `box ls` lists yours, and `box create %[1]s` makes one", ref.Thread)
}
