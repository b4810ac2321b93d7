package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"devgate/agent/internal/pipefail"
	"devgate/agent/model"
	"devgate/internal/config"
)

const (
	// maxObjections is how often an answer goes back to the model for one kind of reason.
	maxObjections = 3
	// checkPatience bounds one check in a run that has no timeout.
	checkPatience = time.Hour
)

// object sends an answer back to the model and returns true, unless who has done that too often.
func (s *step) object(who, why string) bool {
	if s.Allowance.Objections[who] >= maxObjections {
		return false
	}
	counts := map[string]int{}
	maps.Copy(counts, s.Allowance.Objections)
	counts[who]++
	s.Allowance.Objections = counts
	s.add(model.Message{Role: model.RoleUser, Text: why})
	return true
}

// checkScript returns what the shell is given for a check.
func checkScript(check string) (string, error) {
	script, err := pipefail.Rewrite(check)
	if err == nil && len(script) > maxScript {
		err = errors.New("it is too long")
	}
	if err != nil {
		return "", errorf(CodeUsage, "cannot read the check as a shell command: %.300v; correct it, or put it in a script in the box", err)
	}
	return script, nil
}

func (r *Run) checkPart() part {
	if r.request.Check == "" {
		return part{}
	}
	return part{
		prompt: "# The check\n\nWhen you answer, this command is run in the working directory. The task is done only if it exits " +
			"with 0, and so does every command of a pipeline in it. Make it pass by doing the task, never by changing what it tests.\n\n" + r.request.Check,
		judgesWork: true,
		review:     func(ctx context.Context, _ *string) (bool, error) { return r.check(ctx) },
	}
}

func (r *Run) check(ctx context.Context) (bool, error) {
	outcome, err := r.runCheck(ctx)
	if err != nil {
		return false, err
	}
	output, goesOn := asText(outcome.output), true
	err = r.journal.write(func(s *step) {
		s.job = outcome.job
		s.log(Event{Type: CheckFinished, Output: output, Failed: outcome.failed, Command: outcome.command})
		if outcome.failed {
			goesOn = s.object("check", "The task is not done: the check failed. Code in an answer changes no file; use the tools to find "+
				"the cause and fix it, then answer again.\n\n$ "+r.request.Check+"\n"+output)
		}
	})
	if err == nil && outcome.recorded != nil {
		outcome.recorded()
	}
	if err == nil && !goesOn {
		said := strings.TrimSpace(output[outcome.command.OutputAt:])
		err = errorf(CodeCheckFailed, "the check still fails after the agent was told %d times: %s (code %d, last line %.200q); "+
			"`runs resume %s` lets the agent try again",
			maxObjections, clip(r.request.Check, 200), *outcome.command.Exit, said[strings.LastIndex(said, "\n")+1:], r.id)
	}
	return !outcome.failed, err
}

// runCheck runs the check to its end, or waits for the one that the last gateway started on this answer.
func (r *Run) runCheck(ctx context.Context) (result, error) {
	script, err := checkScript(r.request.Check)
	if err != nil {
		return result{}, err
	}
	s := shell{workspace: r.workspace, maxOutput: cmp.Or(r.config.Models[r.request.Model].ContextWindow, usualWindow) / 4}
	state, _ := r.journal.current()
	patience := cmp.Or(max(r.request.Timeout, 0), checkPatience)
	outcome, err := s.runToEnd(ctx, fmt.Sprintf("check %d", state.Turns), script, patience, func() error {
		err := r.journal.log(Event{Type: CheckStarted, Text: r.request.Check})
		if err == nil {
			r.audit().Info("check", "command", r.request.Check)
		}
		return err
	})
	if err == nil && outcome.command.Exit == nil {
		err = fmt.Errorf("it ran for %v; --timeout allows more", config.Duration(patience))
	}
	if err != nil && !isFatal(err) {
		err = errorf(CodeCheckFailed, "the check did not run to its end: %v", err)
	}
	return outcome, err
}
