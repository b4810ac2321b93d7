package search

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"devgate/internal/box/ignore"
	"devgate/internal/link/match"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/text"
)

// The survey is bounded by counts, never by time, so that the same files give the same text.
const (
	guideName    = "AGENTS.md"
	maxDeeper    = 20
	maxScanned   = 10_000
	maxEntries   = 150
	maxPerFolder = 25
	maxAtTop     = 80
	maxDepth     = 4
)

// Survey describes a working directory.
func Survey(request wire.Survey) (wire.Surveyed, error) {
	top := &node{path: request.Dir, rules: ignore.For(request.Dir), open: true}
	deeper := scan(top)
	if more := len(deeper) - maxDeeper; more > 0 {
		deeper = append(deeper[:maxDeeper], fmt.Sprintf("[%d more]", more))
	}
	var tree strings.Builder
	top.draw(&tree)
	return wire.Surveyed{Guides: guides(request.Home, request.Dir), Deeper: strings.Join(deeper, "\n"), Tree: tree.String()}, nil
}

// guides reads the nearest file first, since that one has the last word and must not be the one that is cut.
func guides(home, dir string) []wire.Guide {
	var found []wire.Guide
	room := wire.MaxGuides
	for _, folder := range foldersUp(filepath.Clean(home), filepath.Clean(dir)) {
		file, err := openGuide(folder)
		if err != nil {
			continue
		}
		data, err := io.ReadAll(io.LimitReader(text.NewReader(file), wire.MaxGuides+1))
		_ = file.Close()
		// What is not text goes to the gateway too, which tells the user.
		content := string(data)
		if err != nil || strings.TrimSpace(content) == "" {
			continue
		}
		guide := wire.Guide{Path: file.Name(), Text: text.Cut(content, room), Cut: len(content) > room}
		room -= len(guide.Text)
		guide.Text = strings.ReplaceAll(guide.Text, "\r\n", "\n")
		found = append(found, guide)
	}
	slices.Reverse(found)
	return found
}

// openGuide opens a folder's AGENTS.md, or else one whose name differs only in case.
func openGuide(folder string) (*os.File, error) {
	file, err := open(join(folder, guideName))
	if err == nil {
		return file, nil
	}
	entries, _ := os.ReadDir(folder) // a folder that cannot be listed has no other
	for _, entry := range entries {
		if strings.EqualFold(entry.Name(), guideName) {
			return open(join(folder, entry.Name()))
		}
	}
	return nil, err
}

// foldersUp lists dir and the folders above it, up to home. Outside home they end at the top of dir's repository.
func foldersUp(home, dir string) []string {
	var folders []string
	inRepository := 1
	for ; dir != home; dir = filepath.Dir(dir) {
		folders = append(folders, dir)
		if _, err := os.Lstat(join(dir, ".git")); err == nil {
			inRepository = len(folders)
		}
		if dir == filepath.Dir(dir) {
			folders = folders[:inRepository]
			break
		}
	}
	return append(folders, home)
}

// node is an entry of the tree.
type node struct {
	path, label string
	depth       int
	rules       *ignore.Rules
	// open marks a folder whose entries may be drawn.
	open     bool
	children []*node
	more     int
}

// scan fills the tree level by level, so that its room goes to the top first. It returns the guides on the way.
func scan(top *node) (deeper []string) {
	// Each drawn entry leaves room for one line that counts what is left out.
	const countLine = 2*maxDepth + len("[1000000 more]\n")
	scanned, entries, room := 0, 0, wire.MaxTree-countLine
	for queue := []*node{top}; len(queue) > 0 && scanned < maxScanned; queue = queue[1:] {
		n, most := queue[0], maxPerFolder
		if n == top {
			most = maxAtTop
		} else {
			n.rules = n.rules.Enter(filepath.Base(n.path))
		}
		listed, _ := os.ReadDir(n.path) // a folder that cannot be read shows as its name
		scanned += len(listed)
		for _, entry := range listed {
			name := entry.Name()
			if isClutter(name) || n.rules.Ignores(name, entry.IsDir()) {
				continue
			}
			child := &node{path: join(n.path, name), label: printable.Quote(name), depth: n.depth + 1, rules: n.rules}
			if entry.IsDir() {
				child.label += "/"
				if name[0] != '.' || name == ".github" {
					queue = append(queue, child)
				}
			} else if strings.EqualFold(name, guideName) && n != top {
				deeper = append(deeper, printable.Quote(match.Relative(top.path, child.path)))
			}
			size := 2*n.depth + len(child.label) + 1 + countLine
			if !n.open || n.more > 0 || len(n.children) == most || entries == maxEntries || size > room {
				n.more++
				continue
			}
			child.open = child.depth < maxDepth
			n.children, entries, room = append(n.children, child), entries+1, room-size
		}
	}
	return deeper
}

func (n *node) draw(out *strings.Builder) {
	indent := strings.Repeat("  ", n.depth)
	for _, child := range n.children {
		out.WriteString(indent + child.label + "\n")
		child.draw(out)
	}
	if n.more > 0 {
		fmt.Fprintf(out, "%s[%d more]\n", indent, n.more)
	}
}

// isClutter knows what tools and shells leave behind: it says nothing of the project, and would change the prompt.
func isClutter(name string) bool {
	switch name {
	case "node_modules", "__pycache__", ".venv", ".tox", ".nox", ".npm", ".gradle", ".m2", ".local", ".vscode-server",
		".viminfo", ".lesshst", ".wget-hsts", ".Xauthority", ".DS_Store", ".coverage":
		return true
	}
	return name[0] == '.' && (strings.HasPrefix(name, ownFolder) ||
		strings.HasSuffix(name, "cache") || strings.HasSuffix(name, "_history") || strings.HasSuffix(name, ".swp"))
}
