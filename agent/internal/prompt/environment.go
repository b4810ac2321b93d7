package prompt

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"devgate/agent/internal/prose"
	"devgate/agent/internal/workspace"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/text"
)

const (
	surveyPatience = 10 * time.Second
	// maxGuideSection leaves room for the paths and notes around the guides' texts.
	maxGuideSection = wire.MaxGuides + 8<<10
	maxGuideNotices = 10
)

// Environment changes most often, so it goes last. While the files stay the same, only its last line changes.
func Environment(ctx context.Context, w *workspace.Workspace, notify func(string)) string {
	ctx, cancel := context.WithTimeout(ctx, surveyPatience)
	defer cancel()
	var prompt strings.Builder
	var found wire.Surveyed
	// The model can look for itself, and a box that is really broken fails the first call.
	if w.AskGuest(ctx, wire.ToolSurvey, wire.Survey{Home: w.Box.Home(), Dir: w.Dir}, &found) == nil {
		prompt.WriteString(guideSection(found, notify) + treeSection(found.Tree))
	}
	services, _ := w.Box.Services(ctx)
	prompt.WriteString(servicesSection(services))
	fmt.Fprintf(&prompt, "# Environment\n\n- Working directory: %s\n- Home directory: %s\n- User: %s\n",
		printable.Quote(w.Dir), printable.Quote(prose.Clip(w.Box.Home(), workspace.MaxPath)), printable.Quote(prose.Clip(w.Box.User(), 100)))
	if template := w.Box.Template(); template.Sudo && w.Box.User() == template.User {
		prompt.WriteString("- sudo works without a password.\n")
	}
	if w.Box.Template().Network.Mode == "none" {
		prompt.WriteString("- There is no network, so nothing can be downloaded or installed from outside.\n")
	} else if network := w.Box.Template().Network; network.Proxied() {
		fmt.Fprintf(&prompt, "- Network: %s, over TCP only: there is no ping or UDP. Report a refused host; do not work around it.\n", network.Summary())
	}
	if w.Box.Info().Isolation.None {
		prompt.WriteString("- This is no sandbox: commands run on a real machine. Touch nothing outside the home directory.\n")
	}
	fmt.Fprintf(&prompt, "- Date: %s", time.Now().UTC().Format(time.DateOnly))
	return prompt.String()
}

func guideSection(found wire.Surveyed, notify func(string)) string {
	if len(found.Guides) == 0 && found.Deeper == "" {
		return ""
	}
	var prompt strings.Builder
	prompt.WriteString("# AGENTS.md\n\nThese files are the user's rules for their folders. Follow them. " +
		"A deeper file wins over one above it, and the task wins over both.\n\n")
	notices := 0
	for _, guide := range found.Guides {
		if err := text.Check(guide.Text); err != nil && notices < maxGuideNotices {
			notices++
			notify(fmt.Sprintf("the agent cannot read all of %.300q: %v", guide.Path, err))
			fmt.Fprintf(&prompt, "[the next file has \ufffd for what cannot be read: %v]\n", err)
		}
		fmt.Fprintf(&prompt, "<file path=%q>\n%s\n</file>\n", guide.Path, strings.TrimSpace(text.WithLF(guide.Text)))
		if guide.Cut {
			prompt.WriteString("[this file is cut here; read it for the rest]\n")
		}
		prompt.WriteString("\n")
	}
	if found.Deeper != "" {
		fmt.Fprintf(&prompt, "Read each of these before you work in its folder:\n%s\n", found.Deeper)
	}
	return strings.TrimSpace(prose.Valid(prose.Clip(prompt.String(), maxGuideSection))) + "\n\n"
}

func treeSection(tree string) string {
	return "# Files in the working directory\n\nAs they were when this task began, without caches and ignored files:\n\n" +
		cmp.Or(prose.Valid(text.Cut(tree, wire.MaxTree)), "[none]\n") + "\n"
}
