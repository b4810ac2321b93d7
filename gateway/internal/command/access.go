package command

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"devgate/devbox"
	"devgate/internal/store"
	"devgate/keys"
)

// ownerWide names the groups of commands that act on all that an owner has, which no restriction can follow.
var ownerWide = []string{"key", "secret", "memory", "audit"}

func (s spec) isUnrestricted() bool {
	group, _, _ := strings.Cut(s.name, " ")
	return s.unrestricted || slices.Contains(ownerWide, group)
}

// isOnThread tells whether the command acts on the thread of the login name.
func (s spec) isOnThread() bool { return !s.anyThread && !s.listing && !s.isUnrestricted() }

// admit checks what the command and its common flags need, and sets ref.
func (c *call) admit(command spec, thread string) error {
	if c.all && c.flags.Changed("owner") {
		return usageError("--all is for every owner and --owner for one; give one of the two")
	}
	if err := devbox.CheckThread(thread); err != nil {
		return usageError("%v", err)
	}
	c.ref.Thread = thread
	act := keys.Act{Name: c.name, Needs: command.needs}
	if command.isUnrestricted() {
		act.Needs |= keys.NeedUnrestricted
	}
	if command.isOnThread() || c.flags.Changed("thread") {
		act.Thread = thread
	}
	return c.enterFor(act)
}

// enter makes thread the one that the call acts on, if the caller may do command there.
func (c *call) enter(command, thread string) error {
	if err := devbox.CheckThread(thread); err != nil {
		return usageError("%v", err)
	}
	c.ref.Thread = thread
	return c.enterFor(keys.Act{Name: command, Thread: thread})
}

// enterFor reads --owner each time, since `run --request` can set it late.
func (c *call) enterFor(act keys.Act) error {
	owner := c.Identity.Owner
	if c.flags.Changed("owner") {
		if err := keys.CheckOwner(c.owner); err != nil {
			return usageError("--owner: %v", err)
		}
		owner = c.owner
	}
	switch {
	case c.all:
		act.Name, act.Needs = act.Name+" --all", act.Needs|keys.NeedAdmin
	case owner != c.Identity.Owner:
		act.Name, act.Needs = act.Name+" --owner", act.Needs|keys.NeedAdmin
	}
	if err := c.permit(act); err != nil {
		return err
	}
	c.ref.Owner, c.onThread = owner, act.Thread != ""
	if c.all {
		c.auditAdmin("*")
	} else if owner != c.Identity.Owner {
		c.auditAdmin(owner)
	}
	return nil
}

func (c *call) permit(act keys.Act) error {
	err := c.Authorize(act)
	if err == nil || errors.Is(err, devbox.ErrBusy) {
		return err
	}
	return &failure{status: statusFailed, code: "refused", err: err}
}

// listedOwners returns, in order, whose rows of a table a listing covers.
func (c *call) listedOwners(ctx context.Context, table string) ([]string, error) {
	if !c.all {
		return []string{c.ref.Owner}, nil
	}
	owners, err := c.Store.Owners(ctx)
	maps.DeleteFunc(owners, func(_ string, has store.Holdings) bool { return has[table] == 0 })
	return slices.Sorted(maps.Keys(owners)), err
}

// ownedRow returns a row of a listing, which starts with its owner only with --all.
func (c *call) ownedRow(owner string, cells ...string) []string {
	if c.all {
		return append([]string{owner}, cells...)
	}
	return cells
}

// audit returns the writer of the call's audit events.
func (c *call) audit() *slog.Logger {
	return c.Audit.With("owner", c.Identity.Owner, "thread", c.ref.Thread, "box", c.box).With(c.Origin...)
}

// auditAdmin records, once, that an admin acts on the owner target, or with "*" on all.
func (c *call) auditAdmin(target string) {
	if c.target != target {
		c.target = target
		c.audit().Info("admin", "action", c.name, "target", target, "line", c.line)
	}
}

// LongCommand is the age at which a command gets an audit line before its end, which may be weeks off or never come.
const LongCommand = time.Second

// audited does the command.
func (c *call) audited(ctx context.Context, do action) error {
	c.noteBox(ctx)
	log, line := c.audit(), c.line
	defer time.AfterFunc(LongCommand, func() { log.Info("command.started", "kind", "gateway", "line", line) }).Stop()
	defer c.noteBox(context.WithoutCancel(ctx))
	return do(ctx, c)
}

func (c *call) noteBox(ctx context.Context) {
	if c.onThread && c.box == "" {
		info, _ := c.Boxes.Get(ctx, c.ref) // there may be none
		c.box = info.ID
	}
}
