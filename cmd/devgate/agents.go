package main

import (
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
