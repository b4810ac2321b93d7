package devbox

import (
	"context"
	"fmt"
	"strings"
	"sync"
)

// ErrQuota means that an owner has all that their limits allow. It also matches ErrBusy.
var ErrQuota = fmt.Errorf("over a quota: %w", ErrBusy)

// startKind says what a start adds to.
type startKind int

const (
	// startReader is a temporary guest, which counts against no quota.
	startReader startKind = iota
	startExisting
	startNew
)

// starts holds the boxes that are starting, which the store does not yet show.
type starts struct {
	mu      sync.Mutex
	byOwner map[string]map[string]startKind // by thread
	count   int
}

// admit lets a box start during its turn, if the gateway's cap and the owner's limits allow. The caller calls done
// once the store shows the outcome.
func (m *Manager) admit(ctx context.Context, ref Ref, kind startKind) (done func(), err error) {
	s := &m.starts
	s.mu.Lock()
	defer s.mu.Unlock()
	// One owner gets half, so that others still get in.
	switch most := m.config.Settings.Get().Caps.Starts; {
	case most > 0 && s.count >= most:
		err = failure(ErrBusy, "the gateway is starting %d boxes, which is its limit (caps.starts); try again shortly", most)
	case most > 0 && len(s.byOwner[ref.Owner]) >= (most+1)/2:
		err = failure(ErrBusy, "%d of your boxes are starting, which is one owner's half of caps.starts; try again shortly", (most+1)/2)
	case kind != startReader:
		err = m.checkQuota(ctx, ref, kind)
	}
	if err != nil {
		m.config.Audit.Info("refusal", "owner", ref.Owner, "thread", ref.Thread, "reason", err)
		return nil, err
	}
	if s.byOwner == nil {
		s.byOwner = map[string]map[string]startKind{}
	}
	if s.byOwner[ref.Owner] == nil {
		s.byOwner[ref.Owner] = map[string]startKind{}
	}
	s.byOwner[ref.Owner][ref.Thread] = kind
	s.count++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.count--
		if delete(s.byOwner[ref.Owner], ref.Thread); len(s.byOwner[ref.Owner]) == 0 {
			delete(s.byOwner, ref.Owner)
		}
	}, nil
}

// checkQuota needs starts.mu.
func (m *Manager) checkQuota(ctx context.Context, ref Ref, kind startKind) error {
	quota := m.config.Settings.Get().QuotaOf(ref.Owner)
	if quota.Boxes == 0 && quota.RunningBoxes == 0 {
		return nil
	}
	threads := []string{ref.Thread}
	for thread, kind := range m.starts.byOwner[ref.Owner] {
		if kind != startReader {
			threads = append(threads, thread)
		}
	}
	all, running, err := m.config.Store.CountBoxes(ctx, ref.Owner, threads)
	switch starting := int64(len(threads) - 1); {
	case err != nil:
		return err
	case kind == startNew && quota.Boxes > 0 && all+starting >= quota.Boxes:
		return failure(ErrQuota, "you have reached your limit of boxes (%d); `box ls` lists them, and `box rm THREAD` makes room", quota.Boxes)
	case quota.RunningBoxes > 0 && running+starting >= quota.RunningBoxes:
		return failure(ErrQuota, "you have reached your limit of running boxes (%d); `box ls` lists them, and `box stop THREAD` makes room",
			quota.RunningBoxes)
	}
	return nil
}

// usualTemplate is that of a new box for which none is named.
func (m *Manager) usualTemplate(owner string) string {
	if settings := m.config.Settings.Get(); !settings.MayUse(owner, "default") {
		return settings.TemplatesOf(owner)[0]
	}
	return "default"
}

func (m *Manager) checkMayUse(owner, template string) error {
	if settings := m.config.Settings.Get(); !settings.MayUse(owner, template) {
		return failure(ErrRefused, "template %.140q is not one of yours, which are: %s", template,
			strings.Join(settings.TemplatesOf(owner), ", "))
	}
	return nil
}
