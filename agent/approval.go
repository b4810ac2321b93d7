package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"devgate/agent/model"
	"devgate/internal/config"
)

// Approval is a call that waits for a person. Its JSON is a stored format.
type Approval struct {
	Call      string          `json:"call"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	Title     string          `json:"title"`
	// Rules are the entries of approve that it falls under.
	Rules []string `json:"rules"`
	// Digest covers the call's name and arguments, so that a decision holds for nothing else.
	Digest string `json:"digest"`
}

// Decision is a person's answer to an Approval. Its JSON is a stored format.
type Decision struct {
	// Call, unless empty, must be the call that waits.
	Call  string `json:"call"`
	Allow bool   `json:"allow"`
	// Always also allows, for the rest of the run, whatever falls under the same rules.
	Always bool `json:"-"`
	// Reason tells the model why a call is denied.
	Reason string `json:"reason,omitempty"`
	Digest string `json:"digest"`
	// Key is the fingerprint of who decides, if that is not the run's.
	Key string `json:"-"`
}

// waitingFor is how a run ends that waits for an approval.
func waitingFor(run string, pending *Approval) *Error {
	return errorf(CodeWaiting, "run %s waits for an approval of: %s\n`runs show %[1]s` has the whole call; answer with "+
		"`runs approve %[1]s` or `runs deny %[1]s`", run, pending.Title)
}

// errWaiting stops the work on a run and leaves its calls open, until a person decides.
var errWaiting = errorf(CodeWaiting, "the run waits for an approval")

func (a *role) approvalPart() part {
	checked := a.depth > 0
	return part{beforeAsk: func(_ context.Context, l *loop) error {
		// Only now are the servers' tools known.
		for _, rule := range a.settings.Approve {
			covers := func(t model.Tool) bool { return config.NamesTool(rule, t.Name) }
			if !checked && strings.HasPrefix(rule, "mcp__") && !slices.ContainsFunc(l.request.Tools, covers) {
				a.journal.notify("the entry " + rule + " of approve matches none of this agent's tools")
			}
		}
		checked = true
		return nil
	}, gate: func(ctx context.Context, call *model.ToolCall, next action) error {
		digest := sha256.Sum256([]byte(call.Name + "\n" + call.Arguments))
		approval := Approval{
			Call: call.ID, Name: call.Name, Arguments: asJSON(call.Arguments), Title: next.title, Digest: hex.EncodeToString(digest[:]),
		}
		for _, guard := range a.guards {
			approval.Rules = append(approval.Rules, rulesFor(guard, *call)...)
		}
		if len(approval.Rules) == 0 {
			return nil
		}
		slices.Sort(approval.Rules)
		approval.Rules = slices.Compact(approval.Rules)
		return a.obtain(ctx, approval, next.kind)
	}}
}

// obtain returns nil once the call is approved.
func (a *role) obtain(ctx context.Context, approval Approval, kind ToolKind) error {
	// A person is asked one thing at a time, also by subagents that run side by side.
	a.asking.Lock()
	defer a.asking.Unlock()
	for {
		changed := a.journal.feed.current().changed
		state, _ := a.journal.current()
		decision := state.Decided[approval.Call]
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case decision.Digest == approval.Digest && !decision.Allow:
			return errors.New(strings.TrimSpace("the user has denied this call, so it was not run. Do not try to do the same in another way. " + decision.Reason))
		case decision.Digest == approval.Digest,
			!slices.ContainsFunc(approval.Rules, func(rule string) bool { return !slices.Contains(state.Always, rule) }):
			return nil
		case state.Pending == nil:
			if err := a.journal.write(func(s *step) {
				s.Pending = &approval
				s.log(Event{
					Type: ApprovalRequested, Call: approval.Call, Name: approval.Name, Arguments: approval.Arguments, Kind: kind,
					Title: approval.Title, Text: strings.Join(approval.Rules, ", "),
				})
			}); err != nil {
				return err
			}
		case !a.request.Interactive:
			return errWaiting
		default:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// Decide answers the approval for which an Interactive run waits.
func (r *Run) Decide(d Decision) error {
	r.steering.Lock()
	defer r.steering.Unlock()
	state, _ := r.journal.current()
	if err := d.check(r.id, state); err != nil || r.sealed {
		return cmp.Or(err, hasEnded(r.id))
	}
	if err := r.screenReason(&d); err != nil {
		return err
	}
	return r.journal.write(func(s *step) { r.decide(s, d) })
}

func (d Decision) check(run string, s state) error {
	switch {
	case s.Pending == nil:
		return errorf(CodeRefused, "run %s waits for no approval; `runs show %[1]s` says how it stands", run)
	case d.Call != "" && d.Call != s.Pending.Call:
		return errorf(CodeRefused, "run %s waits for the call %.100q, not for %.100q", run, s.Pending.Call, d.Call)
	case len(d.Reason) > MaxInstructions || !utf8.ValidString(d.Reason):
		return errorf(CodeUsage, "a reason is UTF-8 text of at most %v", config.Size(MaxInstructions))
	}
	return nil
}

// screenReason shows the hooks a reason, since the model reads it as the user's word.
func (r *Run) screenReason(d *Decision) (err error) {
	if d.Reason != "" {
		d.Reason, err = r.screen(d.Reason)
	}
	return err
}

func (r *Run) decide(s *step, d Decision) {
	r.audit().Info("approval", "call", s.Pending.Call, "name", s.Pending.Name, "arguments", string(s.Pending.Arguments),
		"allowed", d.Allow, "always", d.Always, "by", cmp.Or(d.Key, r.request.Key))
	d.Call, d.Digest = s.Pending.Call, s.Pending.Digest
	if d.Always && d.Allow {
		s.Always = slices.Concat(s.Always, s.Pending.Rules)
	}
	decided := map[string]Decision{}
	maps.Copy(decided, s.Decided)
	decided[d.Call] = d
	s.log(Event{Type: ApprovalDecided, Call: d.Call, Title: s.Pending.Title, Failed: !d.Allow, Text: d.Reason})
	s.Decided, s.Pending = decided, nil
}

// Pending returns the approval for which a run waits, or nil.
func (i Info) Pending() *Approval {
	var s state
	_ = json.Unmarshal(i.record.State, &s) // a damaged run waits for nothing
	return s.Pending
}

// Decide answers a run's approval. A run with the status Waiting then goes on, as with Resume, and is returned.
// For one that has a person at it, the result is nil.
func (r *Runner) Decide(ctx context.Context, info Info, d Decision, changes Request) (*Run, error) {
	if run := r.live(info); run != nil && run.request.Interactive {
		return nil, run.Decide(d)
	}
	pending := info.Pending()
	if err := d.check(info.ID, state{Pending: pending}); err != nil {
		return nil, err
	}
	// Two who answer at once must not answer two different calls.
	d.Call = pending.Call
	changes.Detached = changes.Detached || info.Detached && !changes.Interactive
	return r.resume(ctx, info, changes, &d)
}

// cancelWaiting ends a run that has the status Waiting, as Run.Cancel would one that is going.
func (r *Runner) cancelWaiting(ctx context.Context, info Info, reason string) error {
	request, err := r.requestOf(ctx, info.record)
	if err != nil {
		return err
	}
	run := r.idleRun(info.record, request)
	if err = r.claim(run); err == nil {
		info, err = r.Find(ctx, info.Ref, info.ID)
	}
	if err == nil && info.Status == Waiting {
		if run.journal, err = openJournal(r.config.Store, info.record); err == nil {
			err = run.journal.load(ctx)
		}
		if err == nil {
			run.Cancel(reason)
			run.end("", context.Cause(run.ctx))
			return nil
		}
	}
	run.release()
	return err
}

// checkNoneWaits fails if the conversation belongs to a run that waits for an approval.
func (r *Run) checkNoneWaits(box string) error {
	last, err := r.runner.config.Store.LastRunOf(r.ctx, box, r.conversation.name)
	if err == nil && Status(last.Status) == Waiting {
		return errorf(CodeBusy, "run %s waits for an approval in thread %s; give `runs approve`, `runs deny` or `runs cancel` its id first",
			last.ID, last.Thread)
	}
	return nil // a store that cannot be read fails the next step
}
