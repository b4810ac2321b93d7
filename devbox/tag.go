package devbox

import (
	"context"
	"crypto/cipher"
	"slices"
	"time"

	"devgate/devbox/internal/tag"
	"devgate/internal/store"
)

const tagTimeout = 30 * time.Second

// tagger keeps a sealed copy of each box's record on its backend.
type tagger struct {
	common
	// key is nil if boxes have no tags.
	key      cipher.AEAD
	boxes    *registry
	backends *backends
}

// retag brings the tags of boxes up to date, off the path of a login.
func (t *tagger) retag(boxes ...store.Box) {
	if t.key != nil && len(boxes) > 0 {
		t.tasks.Go(func() {
			for _, b := range boxes {
				t.writeTag(refOf(b))
			}
		})
	}
}

func (t *tagger) writeTag(ref Ref) {
	_ = t.boxes.withBox(t.tasks.Context(), ref, func(ctx context.Context, _ *entry, record store.Box) error {
		// A shutdown waits for this, or a box that was just made would have no tag until the next start.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tagTimeout)
		defer cancel()
		text, err := tag.Seal(t.key, record)
		if backend, lost := t.backends.get(record.Backend); err == nil && lost == nil {
			err = backend.Tag(ctx, record.Workspace, text)
		}
		t.report("cannot tag the workspace of the box "+record.ID, err)
		return nil
	})
}

func (t *tagger) readTags(ctx context.Context, backend Backend, name string) (map[string]store.Box, error) {
	if t.key == nil {
		return nil, nil
	}
	tags, err := backend.Tags(ctx)
	tagged := map[string]store.Box{}
	for workspace, text := range tags {
		if found, ok := tag.Open(t.key, name, workspace, text); ok {
			tagged[workspace] = found
		}
	}
	return tagged, err
}

func (t *tagger) mendTags(ctx context.Context, name string, held Inventory, tagged map[string]store.Box) error {
	boxes, err := t.store.BoxesOn(ctx, name)
	stale := slices.DeleteFunc(boxes, func(b store.Box) bool {
		t := tagged[b.Workspace]
		return t.ID == b.ID && t.Owner == b.Owner && t.Thread == b.Thread && t.Container == b.Container || !slices.Contains(held.Workspaces, b.Workspace)
	})
	t.retag(stale...)
	return err
}
