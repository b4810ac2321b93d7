package kubernetes

import (
	"context"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"devgate/internal/await"
)

// followPod gives done a pod as it is and at each change, nil once it is gone, until done returns true or ctx ends.
// It outlasts a restart of the API server.
func (c *cluster) followPod(ctx context.Context, name string, done func(*core.Pod) bool) error {
	selector := "metadata.name=" + name
	for {
		var found core.PodList
		err := c.on(c.core.Get(), pods).Param("fieldSelector", selector).Do(ctx).Into(&found)
		if err == nil {
			var pod *core.Pod
			if len(found.Items) > 0 {
				pod = &found.Items[0]
			}
			finished := done(pod)
			if !finished {
				err = c.watch(ctx, pods, selector, found.ResourceVersion, func(object runtime.Object) bool {
					pod, _ := object.(*core.Pod)
					finished = done(pod)
					return finished
				})
			}
			if finished {
				return nil
			}
		}
		// A server that is starting may refuse for a moment, but then also refuses the list.
		if found.ResourceVersion != "" && apierrors.IsForbidden(err) {
			return c.explain("watch the box's pod", err)
		}
		if !pause(ctx) {
			return context.Cause(ctx)
		}
	}
}

// followEvents sends what the cluster has reported and goes on to report about an object, until ctx ends.
func (c *cluster) followEvents(ctx context.Context, about types.UID, to chan<- *core.Event) {
	for again := true; again; again = pause(ctx) {
		_ = c.watch(ctx, events, "involvedObject.uid="+string(about), "", func(object runtime.Object) bool {
			if event, ok := object.(*core.Event); ok {
				send(ctx, to, event)
			}
			return false
		})
	}
}

// watch gives done each changed object, or nil for one that is deleted, until done returns true or the watch breaks.
func (c *cluster) watch(ctx context.Context, kind, selector, since string, done func(runtime.Object) bool) error {
	watcher, err := c.on(c.core.Get(), kind).Timeout(0).
		Param("watch", "true").Param("fieldSelector", selector).Param("resourceVersion", since).Watch(ctx)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for change := range watcher.ResultChan() {
		if change.Type == watch.Deleted {
			change.Object = nil
		}
		if change.Type == watch.Error || done(change.Object) {
			break
		}
	}
	return nil
}

// pause waits before another try, and returns false if ctx has ended.
func pause(ctx context.Context) bool { return await.Sleep(ctx, 500*time.Millisecond) == nil }

func send[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}
