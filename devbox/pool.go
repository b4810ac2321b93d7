package devbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"devgate/internal/config"
)

const (
	// A refill competes for the machine with the login that emptied the slot. So it waits until refillAfter has
	// passed since that login got its box, but no longer than claimPatience for a slow layout or setup.
	refillAfter   = 100 * time.Millisecond
	claimPatience = 2 * time.Second
	// After a failure the next refill waits, twice as long each time.
	firstBackoff, longestBackoff = time.Second, 5 * time.Minute
)

// Pool describes the boxes that are kept ready for a template.
type Pool struct {
	Template    string
	Size, Ready int
}

// Pools describes the warm pools, ordered by template.
func (m *Manager) Pools() []Pool {
	m.mu.Lock()
	pools := slices.Collect(maps.Values(m.pools))
	m.mu.Unlock()
	described := make([]Pool, len(pools))
	for i, p := range pools {
		p.mu.Lock()
		described[i] = Pool{p.name, p.size, len(p.ready)}
		p.mu.Unlock()
	}
	slices.SortFunc(described, func(a, b Pool) int { return strings.Compare(a.Template, b.Template) })
	return described
}

// A pool keeps warm boxes of one shape. A template that changes its shape gets a new pool.
type pool struct {
	name  string
	shape shape
	// retire ends the pool, whose keeper then removes its boxes.
	retire  context.CancelFunc
	changed chan struct{}

	mu   sync.Mutex
	size int
	// ready has the oldest first.
	ready   []*warmBox
	backoff time.Duration
	// refillAt is the earliest time for the next refill.
	refillAt time.Time
}

// change edits the pool, and has its keeper look at it.
func (p *pool) change(edit func()) {
	p.mu.Lock()
	edit()
	p.mu.Unlock()
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// take returns a box that is then the caller's alone, or nil.
func (p *pool) take() (w *warmBox) {
	p.change(func() {
		if len(p.ready) > 0 {
			w, p.refillAt = p.ready[0], time.Now().Add(claimPatience)
			p.ready = slices.Delete(p.ready, 0, 1)
		}
	})
	return w
}

// served notes that a box of the pool's shape has been made, which also shows that any fault has passed. Cold starts
// put off no refill, or a stream of them would keep the pool empty.
func (p *pool) served(warm bool) {
	p.change(func() {
		if soon := time.Now().Add(refillAfter); warm || soon.Before(p.refillAt) {
			p.refillAt = soon
		}
		p.backoff = 0
	})
}

// failed puts off the next refill, and returns for how long.
func (p *pool) failed() (backoff time.Duration) {
	p.change(func() {
		backoff = min(max(2*p.backoff, firstBackoff), longestBackoff)
		p.backoff, p.refillAt = backoff, time.Now().Add(backoff)
	})
	return backoff
}

// withdraw takes out the boxes that match.
func (p *pool) withdraw(match func(*warmBox) bool) (out []*warmBox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = slices.DeleteFunc(p.ready, func(w *warmBox) bool {
		matches := match(w)
		if matches {
			out = append(out, w)
		}
		return matches
	})
	return out
}

// poolFor returns the pool whose boxes can become one of this template, or nil.
func (m *Manager) poolFor(name string, template config.Template) *pool {
	m.mu.Lock()
	p := m.pools[name]
	m.mu.Unlock()
	if p == nil || template.HasBinds() || !p.shape.equal(shapeOf(template)) {
		return nil
	}
	return p
}

// followTemplates gives each template in force the pool that it asks for. That it lags behind a reload does no
// harm, since a claim compares shapes.
func (m *Manager) followTemplates() {
	var followed *config.Config
	for ok := true; ok; ok = m.pause(sweepEvery) {
		if settings := m.config.Settings.Get(); settings != followed {
			followed = settings
			m.setPools(settings.Templates)
		}
	}
}

func (m *Manager) setPools(templates map[string]config.Template) {
	pools := map[string]*pool{}
	for name, template := range templates {
		size := template.PoolSize()
		if size == 0 {
			continue
		}
		p := m.poolFor(name, template)
		if p == nil {
			ctx, retire := context.WithCancel(m.ctx)
			p = &pool{name: name, shape: shapeOf(template), retire: retire, changed: make(chan struct{}, 1)}
			m.background(func() { m.keep(ctx, p) })
		}
		// A reload may follow the mending of what made refills fail.
		p.change(func() { p.size, p.backoff, p.refillAt = size, 0, time.Time{} })
		pools[name] = p
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, p := range m.pools {
		if pools[name] != p {
			p.retire()
		}
	}
	m.pools = pools
}

// keep fills a pool, one box at a time, and replaces the boxes that are no longer fit, until ctx ends.
func (m *Manager) keep(ctx context.Context, p *pool) {
	review := time.NewTicker(maintainEvery)
	defer review.Stop()
	for ctx.Err() == nil {
		if dead := p.withdraw(func(w *warmBox) bool { return !w.guest.alive() }); len(dead) > 0 {
			m.config.Log.Warn("a warm box stopped unexpectedly", "template", p.name, "retry", p.failed())
			m.removeWarm(dead...)
		}
		p.mu.Lock()
		lacking, wait := p.size-len(p.ready), time.Until(p.refillAt)
		p.mu.Unlock()
		var refill <-chan time.Time
		switch {
		case lacking < 0:
			m.removeWarm(p.withdraw(func(*warmBox) bool { lacking++; return lacking <= 0 })...)
		case lacking > 0 && wait <= 0:
			m.refill(ctx, p)
			continue
		case lacking > 0:
			refill = time.After(wait)
		}
		select {
		case <-refill:
		case <-p.changed:
		case <-review.C:
			m.review(ctx, p)
		case <-ctx.Done():
		}
	}
	m.removeWarm(p.withdraw(func(*warmBox) bool { return true })...)
}

func (m *Manager) refill(ctx context.Context, p *pool) {
	p.mu.Lock()
	failing := p.backoff > 0
	p.mu.Unlock()
	w, err := m.startWarm(ctx, p.shape, failing)
	if err != nil {
		if ctx.Err() == nil {
			m.config.Log.Warn("cannot start a warm box", "template", p.name, "error", err, "retry", p.failed())
		}
		return
	}
	p.change(func() { p.ready = append(p.ready, w) })
	m.config.Log.Info("warm box ready", "container", w.record.Container, "template", p.name)
	go func() {
		select {
		case <-w.guest.link.Done():
			p.change(func() {})
		case <-ctx.Done():
		}
	}()
}

// review renews the oldest box if it has had its time, and all boxes if its image is outdated, so that a login
// seldom meets one that it must reject.
func (m *Manager) review(ctx context.Context, p *pool) {
	p.mu.Lock()
	ready := slices.Clone(p.ready)
	if len(ready) > 0 && time.Since(ready[0].started) > maintainEvery {
		p.backoff = 0 // boxes last again
	}
	p.mu.Unlock()
	if len(ready) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, maintainEvery)
	defer cancel()
	if errors.Is(m.checkImage(ctx, ready[0]), errOutdated) {
		m.removeWarm(p.withdraw(func(*warmBox) bool { return true })...)
	} else if time.Since(ready[0].started) > warmLifetime {
		m.removeWarm(p.withdraw(func(w *warmBox) bool { return w == ready[0] })...)
	}
}
