package devbox

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// maintainEvery is how often times of use are stored, and unfinished removals are tried again.
const maintainEvery = 15 * time.Second

// meterEvery is how closely a running box's time is put in the hour to which it belongs.
const meterEvery = 5 * time.Minute

// reconciler mends what a crash, an outage or a restart has left unfinished.
type reconciler struct {
	*base
	surveyor *surveyor
}

func (r *reconciler) maintain(surveyed bool) {
	reconciled := map[string]bool{}
	for metered := time.Now(); ; {
		if time.Since(metered) > meterEvery {
			metered = time.Now()
			r.report("cannot count box time", r.store.MeterBoxes(r.tasks.Context()))
		}
		r.ledger.collect(r.tasks.Context())
		names, err := r.store.BackendsInUse(r.tasks.Context())
		r.report("cannot read the store", err)
		for _, name := range names {
			done, tried := reconciled[name]
			if _, known := r.backends.byName[name]; !known && !tried {
				reconciled[name] = true
				r.log.Warn("boxes are on a backend that the config no longer has; put it back under this name", "backend", name)
			} else if _, doubted := r.backends.doubted.LoadAndDelete(name); !done || doubted {
				err := r.reconcile(r.tasks.Context(), name)
				if reconciled[name] = err == nil; !tried {
					r.report("cannot check the boxes of backend "+name, err)
				}
			}
		}
		if !r.tasks.Pause(maintainEvery) {
			return
		}
		r.report("cannot record when boxes were used", r.used.flush(r.tasks.Context()))
		surveyed = surveyed || r.surveyor.surveyAfterRestore()
	}
}

// reconcile surveys a backend, links its running boxes and corrects their records.
func (r *reconciler) reconcile(ctx context.Context, name string) error {
	held, err := r.surveyor.survey(ctx, name)
	if err != nil {
		return err
	}
	boxes, err := r.store.BoxesOn(ctx, name)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(16)
	for _, box := range boxes {
		if box.Running || held.Containers[box.Container] {
			group.Go(func() error {
				r.linker.recover(refOf(box), nil)
				return nil
			})
		}
	}
	return group.Wait()
}
