package config

import (
	"errors"
	"slices"
	"strconv"
)

// Agent is a model with its instructions and bounds.
type Agent struct {
	Model            string `yaml:"model"`
	Instructions     string `yaml:"instructions"`
	BaseInstructions string `yaml:"base_instructions"`
	MaxTurns         int    `yaml:"max_turns" is:"positive"`
	Tools            Tools  `yaml:"tools"`
	// RunAs is empty for the box's own user.
	RunAs string `yaml:"run_as"`
}

// Tools names the tools that an agent has. Nil stands for all.
type Tools []string

var toolNames = []string{
	"exec_command", "write_stdin", "apply_patch", "view_image", "read_file", "write_file", "edit_file", "ls", "glob", "grep",
	"update_plan",
}

// Set takes the word "all".
func (t *Tools) Set(text string) error {
	if *t = nil; text != "all" {
		return errors.New("write all, or a list such as [read_file, grep]")
	}
	return nil
}

// Has tells whether name is among the tools.
func (t Tools) Has(name string) bool { return t == nil || slices.Contains(t, name) }

func (a *Agent) check(at *place) {
	at.key("run_as").fail(checkWord(a.RunAs))
	for i, name := range a.Tools {
		if !slices.Contains(toolNames, name) {
			at.key("tools").key(strconv.Itoa(i)).failf("there is no tool %s; %s", quote(name), suggest(name, "tools", toolNames))
		}
	}
}
