package backendtest

import (
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"devgate/devbox"
	"devgate/internal/link/wire"
)

// wantState checks that Inspect and List agree on a spec, which is all that the backend holds.
func (r *rig) wantState(t *testing.T, after string, spec devbox.Spec, exists, running, workspace bool) {
	t.Helper()
	status, err := r.backend.Inspect(patient(t), spec)
	must(t, err)
	want := [3]bool{exists, running, workspace}
	equal(t, "container, running and workspace by Inspect after "+after, [3]bool{status.Exists, status.Running, status.WorkspaceExists}, want)
	held, err := r.backend.List(patient(t))
	must(t, err)
	runs, listed := held.Containers[spec.Container]
	equal(t, "container, running and workspace by List after "+after, [3]bool{listed, runs, slices.Contains(held.Workspaces, spec.Workspace)}, want)
	if len(held.Containers) > 1 || len(held.Workspaces) > 1 {
		t.Errorf("after %s the backend holds %v", after, held)
	}
}

func testRepeatedCalls(t *testing.T, r *rig) {
	ctx, spec := patient(t), r.newSpec(t)
	must(t, r.backend.Check(spec.Template))
	if r.backend.Isolation(spec.Template).Summary == "" {
		t.Error("the isolation has no summary")
	}
	twice := func(name string, call func() error, exists, running, workspace bool) {
		t.Helper()
		for range 2 {
			must(t, call())
			r.wantState(t, name, spec, exists, running, workspace)
		}
	}
	create := func() error { return r.backend.Create(ctx, spec, io.Discard) }
	twice("Create", create, true, false, true)
	twice("Start", func() error { return r.backend.Start(ctx, spec) }, true, true, true)
	twice("Create while it runs", create, true, true, true)

	stream, err := r.backend.Dial(ctx, spec.Container)
	if r.Stream {
		must(t, err)
		link, err := wire.Accept(ctx, stream, spec.Token)
		must(t, err)
		link.Close()
	} else {
		is(t, "Dial", err, devbox.ErrNoStream)
	}

	twice("Stop", func() error { return r.backend.Stop(ctx, spec.Container) }, true, false, true)
	must(t, r.backend.Start(ctx, spec))
	twice("RemoveContainer", func() error { return r.backend.RemoveContainer(ctx, spec.Container) }, false, false, true)
	twice("RemoveWorkspace", func() error { return r.backend.RemoveWorkspace(ctx, spec.Workspace) }, false, false, false)
}

func testMissingThings(t *testing.T, r *rig) {
	ctx, spec := patient(t), r.newSpec(t)
	must(t, r.backend.Stop(ctx, spec.Container))
	must(t, r.backend.RemoveContainer(ctx, spec.Container))
	must(t, r.backend.RemoveWorkspace(ctx, spec.Workspace))
	if r.backend.Start(ctx, spec) == nil {
		t.Error("a container that does not exist was started")
	}
	r.wantState(t, "calls on what does not exist", spec, false, false, false)
}

func testGatewaysSeeOnlyTheirOwn(t *testing.T, r *rig) {
	ctx, other := patient(t), newRig(t, r.Subject)
	theirs := other.newSpec(t)
	ours := []devbox.Spec{r.newSpec(t), r.newSpec(t), r.newSpec(t)}
	var group errgroup.Group
	group.Go(func() error { return other.backend.Create(ctx, theirs, io.Discard) })
	want := map[string]bool{}
	for _, spec := range ours {
		want[spec.Container] = false
		group.Go(func() error { return r.backend.Create(ctx, spec, io.Discard) })
	}
	must(t, group.Wait())
	held, err := r.backend.List(ctx)
	must(t, err)
	if !maps.Equal(held.Containers, want) || len(held.Workspaces) != len(ours) || slices.Contains(held.Workspaces, theirs.Workspace) {
		t.Errorf("the backend lists %v, want only the containers %v and their workspaces", held, want)
	}
	for _, spec := range ours {
		group.Go(func() error {
			return errors.Join(r.backend.RemoveContainer(ctx, spec.Container), r.backend.RemoveWorkspace(ctx, spec.Workspace))
		})
	}
	must(t, group.Wait())
	r.wantState(t, "removing all", ours[0], false, false, false)
	must(t, other.backend.Start(ctx, theirs))
	other.wantState(t, "another gateway removed all of its own", theirs, true, true, true)
}

func testWorkspaceOutlivesContainer(t *testing.T, r *rig) {
	ctx := patient(t)
	sh(t, r.open(t), "echo kept > file")
	record, err := r.store.Box(ctx, mainBox.Owner, mainBox.Thread)
	must(t, err)
	reopen := func(notice string) *devbox.Box {
		t.Helper()
		r.restart(t)
		var progress strings.Builder
		box, err := r.manager.Open(ctx, mainBox, devbox.Options{Progress: &progress})
		must(t, err)
		t.Cleanup(box.Close)
		if !strings.Contains(progress.String(), notice) {
			t.Errorf("the user was told %q, want %q", progress.String(), notice)
		}
		return box
	}
	must(t, r.backend.RemoveContainer(ctx, record.Container))
	equal(t, "the file in a new container", sh(t, reopen("container was removed"), "cat file"), "kept\n")

	must(t, r.backend.RemoveContainer(ctx, record.Container))
	must(t, r.backend.RemoveWorkspace(ctx, record.Workspace))
	equal(t, "a new workspace", sh(t, reopen("workspace was deleted"), "ls -A"), "")

	must(t, r.manager.Remove(ctx, mainBox, true, nil))
	r.wantState(t, "Remove", devbox.Spec{Container: record.Container, Workspace: record.Workspace}, false, false, false)
}

func testTags(t *testing.T, r *rig) {
	ctx, spec := patient(t), r.newSpec(t)
	must(t, r.backend.Create(ctx, spec, io.Discard))
	engine, err := r.backend.Engine(ctx)
	must(t, err)
	wantTags := func(want map[string]string) {
		t.Helper()
		if tags, err := r.backend.Tags(ctx); err != nil || !maps.Equal(tags, want) {
			t.Errorf("the tags are %.100q, %v; want %.100q", tags, err, want)
		}
	}
	for _, text := range []string{"first", strings.Repeat("second", 10_000)} {
		must(t, r.backend.Tag(ctx, spec.Workspace, text))
		wantTags(map[string]string{spec.Workspace: text})
	}
	r.wantState(t, "Tag", spec, true, false, true)
	must(t, errors.Join(r.backend.RemoveContainer(ctx, spec.Container), r.backend.RemoveWorkspace(ctx, spec.Workspace)))
	wantTags(nil)
	r.restart(t)
	again, err := r.backend.Engine(ctx)
	must(t, err)
	equal(t, "the engine after a restart", again, engine)
}
