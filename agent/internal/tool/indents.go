package tool

import (
	"cmp"
	"fmt"
	"path"
	"strings"
)

// checkIndents refuses an edit that brings spaces into a file indented only with tabs, or the reverse, in a language
// where that breaks the file.
func checkIndents(name, before, after string) error {
	base, extension := strings.ToLower(path.Base(name)), strings.ToLower(path.Ext(name))
	python, yaml := extension == ".py" || extension == ".pyi", extension == ".yaml" || extension == ".yml"
	makefile := base == "makefile" || base == "gnumakefile" || extension == ".mk"
	if !python && !yaml && !makefile {
		return nil
	}
	hadTab, hadSpace := firstIndented(before, makefile)
	tab, space := firstIndented(after, makefile)
	const refusal = "the file is indented with %s, and the line %.200q would break it; give every line the file's indentation " +
		"(write_file takes any, should the line be right as it is)"
	// Python takes either, so a change of all lines is fine.
	switch {
	case python && (tab == "" || space == ""):
	case !yaml && hadTab != "" && hadSpace == "" && space != "":
		return fmt.Errorf(refusal, "tabs", space)
	case !makefile && hadSpace != "" && hadTab == "" && tab != "":
		return fmt.Errorf(refusal, "spaces", tab)
	}
	return nil
}

// firstIndented returns the first line that starts with a tab, and the first that starts with a space. It skips the
// lines whose indentation is free: comments, continuations, and in a makefile those that follow no rule or recipe.
func firstIndented(content string, makefile bool) (tab, space string) {
	previous := ""
	for line := range strings.Lines(content) {
		line = strings.TrimRight(line, " \t\r\n")
		if line == "" || strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		inRecipe := strings.HasPrefix(previous, "\t") || strings.Contains(previous, ":") && !strings.Contains(previous, "=")
		switch {
		case strings.HasSuffix(previous, `\`):
		case line[0] == '\t':
			tab = cmp.Or(tab, line)
		case line[0] == ' ' && (!makefile || inRecipe):
			space = cmp.Or(space, line)
		}
		previous = line
	}
	return tab, space
}
