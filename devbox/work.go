package devbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"devgate/internal/link/wire"
)

// Processes are at work above either of these. A loop that polls and sleeps stays well below them.
const (
	workingCPUs    = 0.05
	workingTraffic = 8 << 10 // bytes a second
)

// watchWork asks each running box that has a lifetime about its work, several times in that lifetime.
func (s *sweeper) watchWork() {
	for _, e := range s.boxes.held() {
		e.mu.Lock()
		lifetimes, unused := []time.Duration{time.Duration(e.record.Template.IdleStop), e.record.DeleteAfter()}, e.link != nil && len(e.uses) == 0
		e.mu.Unlock()
		if lifetimes = slices.DeleteFunc(lifetimes, func(d time.Duration) bool { return d == 0 }); !unused || len(lifetimes) == 0 {
			continue
		}
		if every := min(max(slices.Min(lifetimes)/4, 2*time.Second), time.Minute); time.Since(e.watched) >= every {
			e.watched = time.Now()
			s.tasks.Go(func() {
				ctx, cancel := context.WithTimeout(s.tasks.Context(), every)
				defer cancel()
				_ = s.noteWork(ctx, e) // expire asks again before it acts
			})
		}
	}
}

// noteWork counts the work of a box's processes as a use of it.
func (s *sweeper) noteWork(ctx context.Context, e *entry) error {
	e.mu.Lock()
	link, id := e.link, e.record.ID
	e.mu.Unlock()
	if link == nil {
		return nil
	}
	work, err := wire.OpWork.Call(ctx, link, "", wire.None{})
	if errors.Is(err, errors.ErrUnsupported) { // the box has run since before an upgrade
		var usage Usage
		usage, err = wire.OpUsage.Call(ctx, link, "", wire.None{})
		work.Hungry = usage.CPUs > 0.2
	}
	// On a crowded machine, a build may get little and still want more.
	if err == nil && (work.CPUs >= workingCPUs || work.Traffic >= workingTraffic || work.Hungry) {
		s.used.touch(id, time.Now())
	}
	return err
}
