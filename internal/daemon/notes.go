package daemon

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
)

// noteAgents tells of the files that agents name and the machine lacks.
func (s *setup) noteAgents() {
	for _, name := range slices.Sorted(maps.Keys(s.Agents)) {
		agent := s.Agents[name]
		for _, hook := range slices.Concat(agent.Hooks.BeforeRun, agent.Hooks.BeforeTool, agent.Hooks.AfterTool, agent.Hooks.BeforeAnswer) {
			if _, err := exec.LookPath(hook.Program); err != nil {
				s.note("a hook of agent %s cannot run, and so refuses everything: %v; give the path of a program that may be executed", name, err)
			}
		}
		for _, folder := range agent.Skills {
			if _, err := os.Stat(folder); err != nil {
				s.note("agent %s lacks some skills: %v", name, err)
			}
		}
	}
}

func (s *setup) note(format string, arguments ...any) {
	if text := fmt.Sprintf(format, arguments...); !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
	}
}

func (s *setup) noteIsolation() {
	for _, name := range slices.Sorted(maps.Keys(s.Templates)) {
		if template := s.Templates[name]; s.backends[template.Backend].Isolation(template).None {
			s.note("boxes of template %s have NO ISOLATION: they, and the agent, can do all that this user can", name)
		}
	}
}

// notePaths names the grants and sources that are not there. They may yet be made or mounted, so the start goes on.
func (s *setup) notePaths() {
	check := func(what, path string, folder bool) {
		if info, err := os.Stat(path); err != nil {
			s.note("%s is %q, which the gateway cannot read (%v); make it, or correct the path", what, path, errors.Unwrap(err))
		} else if folder && !info.IsDir() {
			s.note("%s is %q, which is not a folder; bind a folder, or copy the file with local", what, path)
		}
	}
	for _, grant := range s.Grants {
		check("a grant's path", grant.Path, false)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Templates)) {
		entries := s.Templates[name].Workspace
		for _, destination := range slices.Sorted(maps.Keys(entries)) {
			if entry := entries[destination]; entry.Source() != "" {
				check(fmt.Sprintf("template %s cannot make boxes yet: the source of %q", name, destination), entry.Source(), entry.Bind != "")
			}
		}
	}
}
