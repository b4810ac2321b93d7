package agent

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"devgate/devbox"
	"devgate/internal/store"
)

// DefaultConversation is the one that a request has unless it names another.
const DefaultConversation = defaultName

// Conversations returns the newest run of each of a box's conversations, newest first.
func (r *Runner) Conversations(ctx context.Context, ref devbox.Ref) ([]Info, error) {
	return r.runsOfBox(ctx, ref, func(box string) ([]store.Run, error) { return r.config.Store.LastRuns(ctx, box) })
}

// History returns the newest runs of a conversation since it was last started afresh, at most limit, oldest first.
func (r *Runner) History(ctx context.Context, ref devbox.Ref, conversation string, limit int) ([]Info, error) {
	infos, err := r.runsOfBox(ctx, ref, func(box string) ([]store.Run, error) { return r.config.Store.RunsOf(ctx, box, conversation, limit) })
	if first := slices.IndexFunc(infos, func(info Info) bool {
		var s state
		return json.Unmarshal(info.record.State, &s) == nil && s.Fresh
	}); first >= 0 {
		infos = infos[:first+1]
	}
	slices.Reverse(infos)
	return infos, err
}

// runsOfBox finds none in a thread that has no box.
func (r *Runner) runsOfBox(ctx context.Context, ref devbox.Ref, query func(box string) ([]store.Run, error)) ([]Info, error) {
	box, err := r.config.Boxes.Get(ctx, ref)
	var records []store.Run
	if err == nil {
		records, err = query(box.ID)
	}
	if err != nil && !errors.Is(err, devbox.ErrNotFound) {
		return nil, storeFailure(err)
	}
	infos := make([]Info, len(records))
	for i, record := range records {
		infos[i] = describe(record)
	}
	return infos, nil
}
