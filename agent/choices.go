package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"devgate/devbox"
	"devgate/internal/store"
)

// choices is what a conversation's runs were told to use, each until the next that is told otherwise. What is empty
// follows the config. Its JSON is a stored format.
type choices struct {
	Agent string `json:"agent,omitempty"`
	Model string `json:"model,omitempty"`
	// Dir is absolute.
	Dir string `json:"dir,omitempty"`
}

// recall adds the conversation's choices to the request's. They stand still only once the run has the conversation.
func (r *Run) recall(ctx context.Context) error {
	kept, err := r.choicesSoFar(ctx)
	if err != nil {
		return storeFailure(err)
	}
	q := &r.request
	// The default agent may have more rights, and the default model another provider.
	if _, exists := r.config.Agents[kept.Agent]; !exists && kept.Agent != "" && q.Agent == "" {
		return choiceGone("agent", kept.Agent, names(r.config.Agents))
	}
	if _, exists := r.config.Models[kept.Model]; !exists && kept.Model != "" && q.Model == "" {
		return choiceGone("model", kept.Model, names(r.config.Models))
	}
	q.Agent, q.Model = cmp.Or(q.Agent, kept.Agent), cmp.Or(q.Model, kept.Model)
	r.chosen = choices{Agent: q.Agent, Model: q.Model, Dir: kept.Dir}
	return nil
}

func choiceGone(kind, name, others string) error {
	return errorf(CodeNotFound, "this conversation has the %s %.140q, which the gateway's config no longer has; "+
		"start afresh with `run --new`, or give --%[1]s one of: %[3]s", kind, name, others)
}

func (r *Run) choicesSoFar(ctx context.Context) (choices, error) {
	if r.request.New {
		return choices{}, nil
	}
	var last store.Run
	box, err := r.runner.config.Boxes.Get(ctx, r.request.Ref)
	if err == nil {
		last, err = r.runner.config.Store.LastRunOf(ctx, box.ID, r.conversation.name)
	}
	if errors.Is(err, devbox.ErrNotFound) || errors.Is(err, store.ErrNotFound) {
		return choices{}, nil
	}
	var s state
	if err == nil {
		err = json.Unmarshal(last.State, &s)
	}
	return r.choicesOf(s), err
}

// choicesOf goes by what a run used, if its record is from before choices were kept.
func (r *Run) choicesOf(s state) choices {
	if s.Chosen != nil {
		return *s.Chosen
	}
	used := choices{Agent: s.Agent, Dir: s.Dir}
	if s.Model != cmp.Or(r.config.Agents[s.Agent].Model, defaultName) {
		used.Model = s.Model
	}
	return used
}

// enterFolder sets the working directory: the request's, or else the conversation's, or else the template's.
func (r *Run) enterFolder() error {
	w, q := r.workspace, r.request
	if q.Dir != "" {
		switch dir, err := w.folder(r.ctx, q.Dir); {
		case err == nil:
			w.dir, r.chosen.Dir = dir, dir
			return nil
		case isFatal(err):
			return err
		case !q.DirIsHint:
			return errorf(CodeNotFound, "cannot work in %.200q: %v; name a folder of the box, from its home directory on", q.Dir, err)
		}
	}
	if workdir, _ := w.resolve(w.box.Template().Workdir); r.chosen.Dir == "" || r.chosen.Dir == workdir {
		return w.enterWorkdir(r.ctx)
	}
	dir, err := w.folder(r.ctx, r.chosen.Dir)
	if err != nil && !isFatal(err) {
		return errorf(CodeNotFound, "cannot work in this conversation's folder %.200q: %v; make it again, name another with --cwd, "+
			"or start afresh with `run --new`", r.chosen.Dir, err)
	}
	w.dir = dir
	return err
}
