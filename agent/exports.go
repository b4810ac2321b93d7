package agent

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"devgate/agent/internal/tool"
	"devgate/devbox"
	"devgate/internal/config"
)

// startupRule is the rule under which an edit of a shell's start-up file waits.
const startupRule = "start-up files"

// fixExports records what users' start-up files export, before the agent can edit them: for the check, and for agents
// whose commands need approval, since those files are commands too.
func (r *Run) fixExports() error {
	team := r.team()
	users := []string{r.workspace.Box.User()}
	if slices.ContainsFunc(team, tool.ApprovesAllCommands) {
		for _, member := range team {
			users = append(users, cmp.Or(member.RunAs, users[0]))
		}
	} else if r.request.Check == "" {
		return nil
	}
	slices.Sort(users)
	r.request.Exports = map[string]devbox.Exports{}
	for _, user := range slices.Compact(users) {
		exports, err := r.workspace.As(user).ReadExports(r.ctx)
		if err != nil {
			return err
		}
		r.request.Exports[user] = exports
	}
	return nil
}

// team returns the run's agent, and all to which its work can pass.
func (r *Run) team() (team []config.Agent) {
	for names := []string{r.request.Agent}; len(team) < len(names); {
		member := r.config.Agents[names[len(team)]]
		team = append(team, member)
		for _, name := range slices.Concat(member.Subagents, member.Handoffs) {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return team
}

// fixedExports is empty for a user of whom the run has no record, as when the config has changed since its start.
func (r *Run) fixedExports(box *devbox.Box) *devbox.Exports {
	return new(r.request.Exports[box.User()])
}

// commandExports returns nil if the agent's commands follow the start-up files.
func (a *role) commandExports() *devbox.Exports {
	if slices.ContainsFunc(a.guards, tool.ApprovesAllCommands) {
		return a.fixedExports(a.workspace.Box)
	}
	return nil
}

// editsStartup tells whether an agent whose commands need approval may be writing what the next run's start would
// execute. Many paths lead to one file, so it goes by the last names.
func (a *role) editsStartup(action tool.Action) bool {
	if a.commandExports() == nil {
		return false
	}
	for exports := range maps.Values(a.request.Exports) {
		for _, file := range exports.Files {
			for _, written := range action.Writes {
				name := path.Base(file)
				if written = path.Clean(written); path.Base(written) == name || strings.HasPrefix(file, written+"/") ||
					strings.HasSuffix(file, "/") && path.Base(path.Dir(written)) == name {
					return true
				}
			}
		}
	}
	return false
}
