package devbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"devgate/internal/config"
	"devgate/internal/store"
)

const (
	// warmLifetime bounds how far a warm box falls behind in ways that its backend cannot tell, such as the files
	// that a sandbox has of the host's /etc.
	warmLifetime = time.Hour
	// warmPatience is how long a warm box has to answer a claim.
	warmPatience = 10 * time.Second
	// When a pool ends, a start that is under way gets startGrace to finish, and the removals get removeGrace.
	startGrace, removeGrace = 5 * time.Second, 15 * time.Second
)

var errOutdated = errors.New("its image's name now stands for another image")

// A shape is the part of a template that is fixed once a container has started.
type shape struct {
	template config.Template
	key      string
}

// shapeOf leaves out what comes at the claim, so a key that is new to templates counts until it is named here.
func shapeOf(t config.Template) shape {
	path, hasPath := t.Env["PATH"]
	t.Env, t.Workdir, t.Workspace, t.Setup, t.BeforeStop = nil, "", nil, nil, nil
	t.IdleStop, t.DeleteAfter, t.SnapshotExclude, t.Images, t.Warm = 0, 0, nil, nil, nil
	if hasPath { // the guest writes it into the container's /etc
		t.Env = map[string]string{"PATH": path}
	}
	key, _ := json.Marshal(t) // as the store does with every template
	return shape{t, string(key)}
}

func (s shape) equal(other shape) bool { return s.key == other.key }

// A warmBox is a container and an empty workspace, started and linked, that nobody owns. The store has them as loose
// resources, so after a crash collect removes them.
type warmBox struct {
	// record has no id, owner or thread.
	record  store.Box
	guest   guest
	started time.Time
	// release lets collect at its resources.
	release func()
}

// startWarm starts a warm box. With probe it first asks the backend, so that an outage does not pile up resources.
func (m *Manager) startWarm(ctx context.Context, s shape, probe bool) (*warmBox, error) {
	backend, err := m.backend(s.template.Backend)
	if err == nil && probe {
		err = backend.Ready(ctx)
	}
	if err != nil {
		return nil, err
	}
	w := &warmBox{started: time.Now(), record: store.Box{
		Backend: s.template.Backend, Template: s.template, Container: store.NewID(), Workspace: store.NewID(), Token: rand.Text(),
	}}
	resources := resourcesOf(w.record)
	w.release = m.claim(resources)
	if err := m.config.Store.AddResources(ctx, resources...); err != nil {
		w.release()
		return nil, err
	}
	spec := m.spec(w.record)
	spec.unclaimed = true
	work, cancel := outlast(ctx, startGrace)
	defer cancel()
	switch w.guest, err = bootSpec(work, backend, spec, io.Discard); {
	case err == nil:
		return w, nil
	case work.Err() == nil:
		m.removeWarm(w)
	default:
		// An engine may yet finish the call that was cut short, so the resources stay in the store for collect.
		defer w.release()
		ctx, cancel := outlast(m.ctx, removeGrace)
		defer cancel()
		if backend.RemoveContainer(ctx, spec.Container) == nil {
			_ = backend.RemoveWorkspace(ctx, spec.Workspace)
		}
	}
	return nil, err
}

// outlast returns a context that ends when grace has passed since the end of ctx.
func outlast(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() {
		stop()
		cancel()
	}
}

// removeWarm removes warm boxes, also while the manager closes. collect gets what it cannot.
func (m *Manager) removeWarm(boxes ...*warmBox) {
	ctx, cancel := outlast(m.ctx, removeGrace)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(maxSweeps)
	for _, w := range boxes {
		group.Go(func() error {
			defer w.release()
			w.guest.close()
			return m.discardUnder(ctx, resourcesOf(w.record))
		})
	}
	if err := group.Wait(); err != nil {
		m.config.Log.Warn("cannot remove a warm box yet", "error", err)
	}
}

// claimWarm makes one of a pool's boxes that of record, or returns nil. The box never goes back.
func (m *Manager) claimWarm(ctx context.Context, p *pool, record store.Box) *warmBox {
	for ctx.Err() == nil {
		w := p.take()
		if w == nil {
			break
		}
		err := m.adopt(ctx, w, record)
		if err == nil {
			return w
		}
		m.config.Log.Info("passing over a warm box", "template", p.name, "reason", err)
		if !m.background(func() { m.removeWarm(w) }) {
			m.removeWarm(w)
		}
		if errors.Is(err, context.DeadlineExceeded) {
			break // the others would keep the login waiting as long
		}
	}
	return nil
}

// adopt gives a warm box the variables and the network of record. The guest's answer shows that it lives.
func (m *Manager) adopt(ctx context.Context, w *warmBox, record store.Box) error {
	ctx, cancel := context.WithTimeout(ctx, warmPatience)
	defer cancel()
	image := make(chan error, 1)
	go func() { image <- m.checkImage(ctx, w) }()
	_, err := configure(ctx, w.guest.link, m.spec(record))
	if err = cmp.Or(err, <-image); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

// checkImage fails with errOutdated if a new box would not have the image of w.
func (m *Manager) checkImage(ctx context.Context, w *warmBox) error {
	backend, ok := m.config.Backends[w.record.Backend].(ImageChecker)
	if !ok {
		return nil
	}
	outdated, err := backend.Outdated(ctx, m.spec(w.record))
	if err == nil && outdated {
		return errOutdated
	}
	return err
}
