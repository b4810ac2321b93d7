package devbox

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"devgate/internal/config"
	"devgate/internal/store"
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

// admission lets boxes start within the gateway's cap and their owners' limits.
type admission struct {
	store    *store.Store
	settings *config.Live
	audit    *slog.Logger
	started  func(backend, kind string, took time.Duration, err error)

	// These are the boxes that are starting, which the store does not yet show.
	mu      sync.Mutex
	byOwner map[string]map[string]startKind // by thread
	count   int
}

// admit lets a box start during its turn, if the gateway's cap and the owner's limits allow. The caller calls done
// once the store shows the outcome.
func (a *admission) admit(ctx context.Context, ref Ref, kind startKind) (done func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// One owner gets half, so that others still get in.
	switch most := a.settings.Get().Caps.Starts; {
	case most > 0 && a.count >= most:
		err = failure(ErrBusy, "the gateway is starting %d boxes, which is its limit (caps.starts); try again shortly", most)
	case most > 0 && len(a.byOwner[ref.Owner]) >= (most+1)/2:
		err = failure(ErrBusy, "%d of your boxes are starting, which is one owner's half of caps.starts; try again shortly", (most+1)/2)
	case kind != startReader:
		err = a.checkQuota(ctx, ref, kind)
	}
	if err != nil {
		a.audit.Info("refusal", "owner", ref.Owner, "thread", ref.Thread, "reason", err)
		return nil, err
	}
	if a.byOwner[ref.Owner] == nil {
		a.byOwner[ref.Owner] = map[string]startKind{}
	}
	a.byOwner[ref.Owner][ref.Thread] = kind
	a.count++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.count--
		if delete(a.byOwner[ref.Owner], ref.Thread); len(a.byOwner[ref.Owner]) == 0 {
			delete(a.byOwner, ref.Owner)
		}
	}, nil
}

// checkQuota needs mu.
func (a *admission) checkQuota(ctx context.Context, ref Ref, kind startKind) error {
	quota := a.settings.Get().QuotaOf(ref.Owner)
	if quota.Boxes == 0 && quota.RunningBoxes == 0 {
		return nil
	}
	threads := []string{ref.Thread}
	for thread, kind := range a.byOwner[ref.Owner] {
		if kind != startReader {
			threads = append(threads, thread)
		}
	}
	all, running, err := a.store.CountBoxes(ctx, ref.Owner, threads)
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

// noteStart leaves out a start that was called off, which is no failure.
func (a *admission) noteStart(ctx context.Context, backend, kind string, began time.Time, err error) {
	if a.started != nil && ctx.Err() == nil {
		a.started(backend, kind, time.Since(began), err)
	}
}
