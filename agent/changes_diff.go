package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"

	"devgate/devbox"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
)

// The bounds of a box's answer.
const (
	maxChangesReport = 16 << 20
	maxPatch         = 8 << 30
	// changesPatience is how long the answer may stand still.
	changesPatience = 10 * time.Minute
)

var errBadChanges = errorf(CodeBoxFailed, "the box's account of the changes is malformed or too long; stop the box, and try again")

// DiffOutput takes a run's changes.
type DiffOutput struct {
	// Report is called first, once. Its texts are printable.
	Report func(wire.ChangesReport) error
	// Patch gets the box's bytes as they are.
	Patch io.Writer
	// UTF8 asks for text in other encodings to be given as binary patches.
	UTF8 bool
}

// Diff streams what a run has changed so far. It does not start a box.
func (r *Runner) Diff(ctx context.Context, info Info, out DiffOutput) error {
	if err := info.checkMeant(); err != nil {
		return err
	}
	if !info.Marked {
		return out.Report(printableReport(wire.ChangesReport{}))
	}
	if info.boxGone {
		return errBoxGone(info)
	}
	var report *wire.ChangesReport
	patch := &spool{owner: info.Ref.Owner, dir: r.config.Settings.Get().StateDir}
	defer patch.close()
	err := r.config.Boxes.Read(ctx, info.Ref, func(ctx context.Context, box *devbox.Box) error {
		if !box.HoldsLock() {
			return askAbout(ctx, box, "diff", info, out)
		}
		// A stopped box is locked while it is read, so the client must not set the pace.
		return askAbout(ctx, box, "diff", info, DiffOutput{Patch: patch, UTF8: out.UTF8, Report: func(got wire.ChangesReport) error {
			report = &got
			return nil
		}})
	})
	if err != nil || report == nil {
		return err
	}
	if err := out.Report(*report); err != nil {
		return err
	}
	return patch.copyTo(out.Patch)
}

// Undo takes back what a run changed. If the report has conflicts, it has changed nothing.
func (r *Runner) Undo(ctx context.Context, info Info, progress io.Writer) (wire.ChangesReport, error) {
	return r.putBack(ctx, "undo", info, progress, r.config.Store.RecordUndo)
}

// Redo brings back what Undo removed or overwrote. If the report has conflicts, it has changed nothing.
func (r *Runner) Redo(ctx context.Context, info Info, progress io.Writer) (wire.ChangesReport, error) {
	return r.putBack(ctx, "redo", info, progress, r.config.Store.RecordRedo)
}

func (r *Runner) putBack(ctx context.Context, verb string, info Info, progress io.Writer,
	record func(ctx context.Context, run string) error,
) (wire.ChangesReport, error) {
	report := printableReport(wire.ChangesReport{})
	if err := info.checkMeant(); err != nil {
		return report, err
	}
	if info.boxGone {
		return report, errBoxGone(info)
	}
	if going := r.active(info.Ref); len(going) > 0 {
		return report, errorf(CodeBusy, "run %s is still going in thread %s; try again when it has ended, or `runs cancel` it",
			strings.Join(going, ", "), info.Ref.Thread)
	}
	if !info.Marked {
		return report, nil
	}
	box, err := r.config.Boxes.Open(ctx, info.Ref, devbox.Options{Existing: true, Progress: progress})
	if err != nil {
		return report, err
	}
	defer box.Close()
	err = askAbout(ctx, box, verb, info, DiffOutput{Patch: io.Discard, Report: func(got wire.ChangesReport) error {
		report = got
		return nil
	}})
	if err == nil && report.Conflicts.Count == 0 && report.Files.Count+report.Elsewhere.Count > 0 {
		if err := record(context.WithoutCancel(ctx), info.ID); err != nil {
			r.config.Log.Warn("cannot record the "+verb+" for the model", "run", info.ID, "error", err)
		}
	}
	return report, err
}

func errBoxGone(info Info) error {
	return errorf(CodeNotFound, "the box of run %s has been removed, and the record of its changes with it; leave out --rm to keep them", info.ID)
}

func askAbout(ctx context.Context, box *devbox.Box, verb string, info Info, out DiffOutput) error {
	box = box.As(info.user)
	request := changesRequest(box, info.ID, info.Dir)
	request.UTF8, request.Stopped = out.UTF8, box.HoldsLock()
	if info.Status != Running {
		// Not a time, since the box's clock may differ. The record's is rounded down.
		request.EndedAgo = max(time.Since(info.Updated)-time.Millisecond, 1)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	answer := &changesAnswer{out: out, stall: time.AfterFunc(changesPatience, func() {
		cancel(errorf(CodeBoxFailed, "the box has moved no data for %v; stop it, and try again", changesPatience))
	})}
	defer answer.stall.Stop()
	err := askChanges(ctx, box, verb, request, answer)
	if err == nil && !answer.reported {
		return errBadChanges
	}
	return err
}

// changesAnswer parts the program's output into the report, which is its first line, and the patch.
type changesAnswer struct {
	out      DiffOutput
	stall    *time.Timer
	line     []byte
	reported bool
	size     int64
}

func (a *changesAnswer) Write(p []byte) (int, error) {
	a.stall.Stop() // a slow client's time is not the box's
	defer a.stall.Reset(changesPatience)
	if a.size += int64(len(p)); a.size > maxPatch || len(a.line) > maxChangesReport {
		return 0, errBadChanges
	}
	if a.reported {
		return a.out.Patch.Write(p)
	}
	line, rest, whole := bytes.Cut(p, []byte("\n"))
	if a.line = append(a.line, line...); !whole {
		return len(p), nil
	}
	// An item takes far more memory than "{}", so they are counted first, with room for paths that have such marks.
	const mostMarks = 100 * wire.MaxChangesListed
	var report wire.ChangesReport
	if bytes.Count(a.line, []byte("{"))+bytes.Count(a.line, []byte(",")) > mostMarks || json.Unmarshal(a.line, &report) != nil {
		return 0, errBadChanges
	}
	a.line, a.reported = nil, true
	if err := a.out.Report(printableReport(report)); err != nil {
		return 0, err
	}
	_, err := a.out.Patch.Write(rest)
	return len(p), err
}

// printableReport also gives each list that is shown a value, so that JSON has no null for it.
func printableReport(report wire.ChangesReport) wire.ChangesReport {
	lists := []*wire.ChangeList{&report.Files, &report.Elsewhere, &report.LeftOut, &report.Unseen, &report.Missing}
	if report.Conflicts.Count > 0 {
		lists = append(lists, &report.Conflicts)
	} else {
		report.Conflicts = wire.ChangeList{}
	}
	for _, list := range lists {
		list.Items = append([]wire.Change{}, list.Items[:min(len(list.Items), wire.MaxChangesListed)]...)
		for i, item := range list.Items {
			list.Items[i] = wire.Change{Path: printable.Line(item.Path), Status: printable.Line(item.Status)}
		}
	}
	const mostNotes = 10
	report.Notes = append([]string{}, report.Notes[:min(len(report.Notes), mostNotes)]...)
	for i, note := range report.Notes {
		report.Notes[i] = printable.Line(note)
	}
	return report
}
